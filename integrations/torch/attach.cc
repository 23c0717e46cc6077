// The plugin's entry points, for Python and for C++.
#include <cstdlib>
#include <exception>
#include <mutex>
#include <string>
#include <utility>

#include "device_attach.h"
#include "device_scopes.h"
#include "plugin.h"
#include "torch.h"

extern "C" [[gnu::visibility("default")]] const char* tierline_torch_attach() noexcept {
  static std::once_flag once;
  thread_local std::string message;
  try {
    std::call_once(once, [] {
      tierline::plugin::install_allocator();
      tierline::plugin::adopt_file_mappings();
      std::atexit(tierline_prepare_exit);
    });
    if (tierline_wants_operators()) tierline::plugin::watch_operators();
    tierline::plugin::attach_devices();
    return nullptr;
  } catch (const tierline::Error& error) {
    message = error.what();
    return message.c_str();
  } catch (const std::exception& error) {
    message = std::string("cannot attach to this build of torch: ") + error.what();
    return message.c_str();
  }
}

namespace tierline {
namespace {

void check(const char* message) {
  if (message != nullptr) throw Error(message);
}

void require_enabled() {
  if (tierline_stats() == nullptr) throw Error("call tierline::enable first.");
}

}  // namespace

void enable(const Settings& settings) {
  const auto text = [](std::optional<Bytes> size) {
    return size ? std::to_string(size->count()) + "B" : "";
  };
  const std::string ram = text(settings.ram);
  const std::string vram = text(settings.vram);
  const std::string spill_rate = text(settings.spill_rate);
  std::vector<TierlineSetting> given;
  const auto add = [&](const char* name, const std::string& value) {
    if (!value.empty()) given.push_back({name, value.c_str()});
  };
  add("ram", ram);
  add("vram", vram);
  for (const std::string& folder : settings.spill) add("spill", folder);
  add("spill_rate", spill_rate);
  for (const std::string& folder : settings.pmem) add("pmem", folder);
  add("far_node", settings.far_node);
  add("policy", settings.policy);
  add("model", settings.model);
  add("trace", settings.trace);
  add("stats", settings.stats);
  if (settings.quiet) given.push_back({"quiet", "1"});
  check(tierline_start(given.data(), given.size()));
  check(tierline_torch_attach());
  check(tierline_check_budget());
}

std::string stats() {
  require_enabled();
  return tierline_stats();
}

void pin(const at::TensorBase& tensor) {
  require_enabled();
  if (!tensor.is_cpu()) {
    plugin::DeviceOperands storages;
    if (plugin::backend().calls == nullptr) return;
    plugin::collect_storages(*tensor.unsafeGetTensorImpl(), {}, storages);
    return plugin::pin_storages(storages, "tierline::pin");
  }
  check(tierline_pin(tensor.storage().data(), tensor.storage().nbytes()));
}

}  // namespace tierline
