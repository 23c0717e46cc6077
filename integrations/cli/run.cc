#include "run.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <format>
#include <string>

#include "preloadable.h"
#include "tierline/allocator/machine.h"
#include "tierline/allocator/os/seam.h"
#include "tierline/offload/api.h"

namespace tierline::cli {
namespace {

namespace fs = std::filesystem;

void set(const char* variable, const std::string& value) { ::setenv(variable, value.c_str(), 1); }

void prepend(const char* variable, const std::string& entry) {
  const char* old = std::getenv(variable);
  if (old == nullptr || *old == '\0') {
    set(variable, entry);
  } else if (!std::format(":{}:", old).contains(std::format(":{}:", entry))) {
    set(variable, std::format("{}:{}", entry, old));
  }
}

void export_hooks(const fs::path& prefix) {
  if (prefix.native().find_first_of(":;") != std::string::npos) {
    throw Error(std::format(
        "the loader cannot search '{}', which has a colon or semicolon; install Tierline elsewhere",
        prefix.native()));
  }
  const fs::path preload = prefix / "lib/libtierline_preload.so";
  const fs::path bootstrap = prefix / "share/bootstrap";
  // The loader and Python would both carry on without them, and without a budget.
  for (const fs::path& part : {preload, bootstrap}) {
    if (!fs::exists(part)) {
      throw Error(std::format("'{}' is missing; install Tierline with pip", part.native()));
    }
  }
  if (!preload.native().contains(' ')) {
    prepend("LD_PRELOAD", preload);
  } else {
    // LD_PRELOAD is split at spaces and has no quoting. LD_LIBRARY_PATH is not.
    prepend("LD_LIBRARY_PATH", preload.parent_path());
    prepend("LD_PRELOAD", preload.filename());
  }
  prepend("PYTHONPATH", bootstrap);
}

}  // namespace

int run(std::span<const Setting> settings, const Command& command) {
  const Options options = resolve_options(settings);
  if (command.empty()) {
    throw Error("there is no command to run; write: tierline run --ram 2G -- python train.py");
  }
  check_preloadable(command.front());
  if (const MachineMemory memory = machine_memory();
      memory.limit < std::min(memory.total, options.ram)) {
    os::say(
        std::format("--ram is above this container's limit of {}, so the kernel may kill the job. "
                    "Give a share of that limit, such as 80%.",
                    memory.limit.str()));
  }
  export_options(options);
  if (const char* refusal = tierline_create_job()) throw Error(refusal);
  export_hooks(install_prefix());
  return become(command);
}

}  // namespace tierline::cli
