#include "lib/compile/process.h"

#include <omp.h>
#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <vector>

#include "base/fail.h"
#include "base/file.h"
#include "base/poll.h"
#include "lib/compile/protocol.h"

namespace kiln {
namespace {

/// A compiler has no use for the remote tier's secrets, and what it prints goes into messages.
std::vector<char*> worker_environment() {
  std::vector<char*> variables;
  for (char** next = environ; next != nullptr && *next != nullptr; ++next) {
    if (!std::string_view(*next).starts_with("KILN_REMOTE")) variables.push_back(*next);
  }
  variables.push_back(nullptr);
  return variables;
}

/// Under OMP_PROC_BIND or OMP_PLACES, OpenMP pins the program's thread to one place as it loads.
/// Every worker would inherit that, and they would take turns there.
void unpin(pid_t child) {
  cpu_set_t all{};
  for (int place = 0; place < omp_get_num_places(); ++place) {
    std::vector<int> cpus(omp_get_place_num_procs(place));
    omp_get_place_proc_ids(place, cpus.data());
    for (const int cpu : cpus) CPU_SET(cpu, &all);
  }
  if (CPU_COUNT(&all) != 0) sched_setaffinity(child, sizeof(all), &all);
}

pid_t spawn(const std::filesystem::path& program, const File& request, const File& reply,
            const File& printed) {
  // By the descriptor that each has in the child.
  const std::array files{&request, &printed, &printed, &reply};
  static_assert(worker::reply_descriptor == 3 && File::lowest_descriptor > 3);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < int(files.size()); ++i) {
    posix_spawn_file_actions_adddup2(&actions, files[i]->descriptor(), i);
  }
  // Its own group lets whatever it starts be ended with it, and keeps a terminal's signals away.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  std::string name = program.string();
  const std::array<char*, 2> argv{name.data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawn(&child, name.c_str(), &actions, &attributes, argv.data(),
                                worker_environment().data());
  posix_spawn_file_actions_destroy(&actions);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) {
    fail(ErrorCode::worker, "cannot start {}: {}. Install Kiln whole, or set KILN_WORKER", name,
         system_message(error));
  }
  unpin(child);
  return child;
}

/// Ends the child and its group, and says what went wrong: nothing, for a clean exit.
std::string finish(pid_t child, std::chrono::milliseconds timeout) {
  siginfo_t exit{};
  bool reaped = false;
  // Polls, since signals belong to the host program. The child is left a zombie, so that no other
  // process can take its number before the kill.
  const auto exited = [&] {
    reaped = waitid(P_PID, child, &exit, WEXITED | WNOHANG | WNOWAIT) != 0 && errno == ECHILD;
    return reaped || exit.si_pid == child;
  };
  const bool in_time = poll_until(exited, timeout);
  // A host that reaps children itself leaves no status; the reply then speaks for itself.
  if (reaped) return {};
  kill(-child, SIGKILL);
  while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) continue;

  if (!in_time) return fmt::format("timed out after {} ms, and was killed", timeout.count());
  if (exit.si_code != CLD_EXITED) {
    return fmt::format("crashed with signal {} ({})", exit.si_status, strsignal(exit.si_status));
  }
  return exit.si_status == 0 ? "" : fmt::format("exited with status {}", exit.si_status);
}

[[noreturn]] void fail_with_output(std::string_view what, const File& printed) {
  constexpr std::size_t most = 4000;
  std::string output = printed.read_all();
  if (output.size() > most) output.erase(0, output.size() - most);
  fail(ErrorCode::worker, "kiln-compile {}{}{}", what, output.empty() ? "" : ":\n", output);
}

}  // namespace

std::string run_worker(const std::filesystem::path& program, std::string_view request,
                       std::chrono::milliseconds timeout) {
  // Files, not pipes: neither side can block on the other, or get SIGPIPE.
  const File input = File::in_memory("kiln-request", request);
  lseek(input.descriptor(), 0, SEEK_SET);
  const File reply = File::in_memory("kiln-reply"), printed = File::in_memory("kiln-output");

  const std::string fault = finish(spawn(program, input, reply, printed), timeout);
  if (!fault.empty()) fail_with_output(fault, printed);
  std::string bytes = reply.read_all();
  if (bytes.empty()) fail_with_output("ended with no reply", printed);
  return bytes;
}

}  // namespace kiln
