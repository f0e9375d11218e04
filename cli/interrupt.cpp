#include "cli/interrupt.h"

#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <thread>

#include "kiln/cache.h"

namespace kiln::cli {
namespace {

/// Past this the program dies all the same, as it must if a disk hangs.
constexpr unsigned seconds_to_clean_up = 10;

struct Watch {
  std::atomic<int> signal = 0;
  sem_t arrival{};
  std::mutex ending;
  std::string scratch;  ///< Empty if there is none.
};

/// Never destroyed, since a signal may come during the exit.
Watch* watch = nullptr;

void on_signal(int number) {
  if (watch->signal.exchange(number) != 0) return;
  alarm(seconds_to_clean_up);
  sem_post(&watch->arrival);
}

/// They would die with the program, but could write to `TMPDIR` until then.
void end_compilers() {
  std::error_code ignored;
  for (const auto& process : std::filesystem::directory_iterator("/proc", ignored)) {
    const pid_t id = std::atoi(process.path().filename().c_str());
    // This fails for any process but a child.
    if (id > 0 && waitpid(id, nullptr, WNOHANG) == 0 && kill(id, SIGKILL) == 0) {
      waitpid(id, nullptr, 0);
    }
  }
}

void remove_scratch() {
  std::error_code ignored;
  if (!watch->scratch.empty()) std::filesystem::remove_all(watch->scratch, ignored);
}

void await_signal() {
  while (sem_wait(&watch->arrival) != 0) continue;
  watch->ending.lock();
  abandon_caches();
  end_compilers();
  remove_scratch();
  // A shell stops its script only if the signal is what killed the program.
  std::signal(watch->signal, SIG_DFL);
  kill(getpid(), watch->signal);
  _exit(128 + watch->signal);  // A container's first process is immune to that.
}

}  // namespace

Interrupts::Interrupts() {
  watch = new Watch;
  sem_init(&watch->arrival, 0, 0);
  try {
    std::thread(await_signal).detach();
  } catch (const std::system_error&) {
    return;  // Signals then do as they always do.
  }
  const auto not_yet = delay();
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // As under `nohup`, one that is ignored stays so.
    if (std::signal(number, on_signal) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  std::error_code error;
  std::string folder = std::filesystem::temp_directory_path(error) / "kiln-XXXXXX";
  if (error || mkdtemp(folder.data()) == nullptr) return;
  watch->scratch = folder;
  setenv("TMPDIR", folder.c_str(), 1);
}

Interrupts::~Interrupts() {
  const auto not_yet = delay();
  remove_scratch();
}

std::unique_lock<std::mutex> Interrupts::delay() { return std::unique_lock(watch->ending); }

}  // namespace kiln::cli
