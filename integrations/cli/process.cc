#include "process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <format>
#include <print>
#include <system_error>
#include "tierline/allocator/os/seam.h"

namespace tierline::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kNotFound = 127;
constexpr int kNotExecutable = 126;

std::vector<char*> argument_vector(const Command& command) {
  std::vector<char*> pointers;
  for (const std::string& word : command) pointers.push_back(const_cast<char*>(word.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::string why_not(const std::string& program, int error) {
  std::error_code ignored;
  const bool is_file = fs::is_regular_file(program, ignored);
  const std::string reason = os::describe(error);
  if (is_file && program.ends_with(".py")) {
    return std::format("{}; to run a script, write: tierline run -- python {}", reason, program);
  }
  if (error != ENOENT) return reason + "; check that it is a program that you may execute";
  if (is_file) {
    return !program.contains('/')
               ? std::format("command not found; for the file here, write ./{}", program)
               : "its interpreter was not found; check its first line";
  }
  if (program.find_first_of(" =") != std::string::npos) {
    return "command not found; give the command as separate words, and variables before 'tierline'";
  }
  return "command not found; check its spelling and PATH";
}

}  // namespace

fs::path install_prefix() { return fs::read_symlink("/proc/self/exe").parent_path().parent_path(); }

int become(const Command& command) {
  ::execvp(command.front().c_str(), argument_vector(command).data());
  const int error = errno;
  std::println(stderr, "tierline: cannot run '{}': {}", command.front(),
               why_not(command.front(), error));
  return error == ENOENT ? kNotFound : kNotExecutable;
}

std::optional<std::string> output_of(const Command& command) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return std::nullopt;
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  pid_t child = 0;
  const int error = ::posix_spawnp(&child, command.front().c_str(), &actions, nullptr,
                                   argument_vector(command).data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  ::close(ends[1]);

  std::string output;
  std::array<char, 4096> buffer{};
  for (ssize_t size = 0; (size = ::read(ends[0], buffer.data(), buffer.size())) > 0;) {
    output.append(buffer.data(), static_cast<std::size_t>(size));
  }
  ::close(ends[0]);
  int status = 0;
  if (error != 0 || ::waitpid(child, &status, 0) != child || status != 0) return std::nullopt;
  return output;
}

}  // namespace tierline::cli
