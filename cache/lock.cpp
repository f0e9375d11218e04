#include "cache/lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <condition_variable>
#include <mutex>
#include <set>

#include "base/fail.h"
#include "base/fork.h"
#include "base/poll.h"
#include "cache/directory.h"

namespace kiln::cache {
namespace {

using namespace std::chrono_literals;

constexpr auto heartbeat = 250ms;
constexpr auto longest_silence = 3s;

/// A holder removes the file as it leaves, so a waiter can win the lock of a file that is gone.
bool still_at(const File& file, const std::filesystem::path& path) {
  struct stat opened{};
  struct stat named{};
  return fstat(file.descriptor(), &opened) == 0 && stat(path.c_str(), &named) == 0 &&
         opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
}

/// Kiln writes nothing into its own.
bool is_anothers(const File& file) {
  struct stat status{};
  return fstat(file.descriptor(), &status) == 0 && status.st_size != 0;
}

/// This process's. Its mutex is held while any lock file is made or removed.
struct HeldLocks {
  std::mutex mutex;
  ForkGuard fork_guard{mutex};
  std::set<const Lock*> all;
};

HeldLocks& held_locks() {
  static auto* const locks = new HeldLocks;  // Threads may outlast the statics.
  return *locks;
}

void beat(const std::stop_token& stop, int descriptor) {
  std::mutex unshared;
  std::unique_lock lock(unshared);
  std::condition_variable_any sleep;
  while (!sleep.wait_for(lock, stop, heartbeat, [&] { return stop.stop_requested(); })) {
    futimens(descriptor, nullptr);
  }
}

/// Watches a lock file's time for change. The holder's clock need not agree with this one.
class Pulse {
 public:
  bool has_stopped(const File& file) {
    struct stat status{};
    fstat(file.descriptor(), &status);
    const Sign sign{std::int64_t(status.st_ino), status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
    const auto now = std::chrono::steady_clock::now();
    if (std::exchange(last_, sign) != sign) changed_ = now;
    return now - changed_ > longest_silence;
  }

 private:
  using Sign = std::array<std::int64_t, 3>;

  Sign last_{};
  std::chrono::steady_clock::time_point changed_ = std::chrono::steady_clock::now();
};

void break_lock(const File& file, const std::filesystem::path& path) {
  // All waiters give up at once. In turn, none removes the file that another has just made.
  const File turn(open(path.parent_path().c_str(), O_RDONLY | O_CLOEXEC));
  if (flock(turn.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return;
  if (still_at(file, path)) unlink(path.c_str());
  flock(turn.descriptor(), LOCK_UN);  // A forked child would keep it past the close.
}

}  // namespace

Lock::Lock(const std::filesystem::path& directory, std::string_view name,
           std::chrono::milliseconds patience)
    : path_(directory / fmt::format("{}.lock", name)) {
  if (directory.empty()) return;
  Pulse pulse;
  const auto settled = [&] {
    const std::lock_guard guard(held_locks().mutex);
    File file(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (!file || is_anothers(file)) return true;
    if (flock(file.descriptor(), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK) return true;
      if (pulse.has_stopped(file)) break_lock(file, path_);
    } else if (still_at(file, path_)) {
      file_ = std::move(file);
      held_locks().all.insert(this);
    }
    return held();
  };
  poll_until(settled, patience);  // flock has no time-out.
  if (!held()) return;
  fchmod(file_.descriptor(), mode_t(file_mode_in(directory)));
  try {
    heart_ = std::jthread(beat, file_.descriptor());
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): at worst, work is repeated.
  }
}

Lock::~Lock() {
  const std::lock_guard guard(held_locks().mutex);
  held_locks().all.erase(this);
  remove_file();
}

void Lock::abandon_all() {
  held_locks().mutex.lock();
  for (const Lock* lock : held_locks().all) lock->remove_file();
}

void Lock::remove_file() const {
  // Removing the file also frees the name from a forked child that has inherited the descriptor.
  if (file_ && still_at(file_, path_)) unlink(path_.c_str());
}

void Lock::sweep(const std::filesystem::path& directory) {
  std::error_code ignored;
  for (const auto& file : std::filesystem::directory_iterator(directory, ignored)) {
    // The directory may hold others' files too. A key has 32 hex digits.
    const std::string name = file.path().stem();
    const bool key =
        name.size() == 32 && name.find_first_not_of("0123456789abcdef") == std::string::npos;
    if (file.path().extension() != ".lock" || !key) continue;
    const Lock taken_and_dropped(directory, name, 0ms);
  }
}

}  // namespace kiln::cache
