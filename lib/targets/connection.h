// A process's way to one vendor's GPUs. A driver that has started does not survive a fork, so only
// `context` starts one. Until then a worker process, which sees the same GPUs, is asked about them.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/fork.h"
#include "kiln/options.h"
#include "kiln/target.h"
#include "lib/compile/chip.h"

namespace kiln {

/// Those of a driver that has started. They last as long as the process.
class Gpus {
 public:
  virtual ~Gpus() = default;

  virtual std::span<const Chip> chips() const = 0;
  /// The index of the calling thread's.
  virtual int current() const = 0;
  /// Allocates nothing for a context that it knows.
  virtual std::shared_ptr<Context> context(int index) = 0;
};

class Connection {
 public:
  struct Setup {
    std::string vendor;
    DeviceKind device_kind;
    std::string interface;  ///< The worker's name for the driver.
    /// The driver's library. Throws if there is none.
    std::function<std::string()> locate;
    /// Whether anyone in this process has started it. Throws if that cannot be known.
    std::function<bool(const std::string& library)> started;
    /// Starts it, or throws why it cannot.
    std::function<Gpus&(const std::string& library)> start;
    std::vector<const char*> variables;  ///< That change which GPUs it sees.
    std::string remedy;                  ///< For when there is none.
  };

  struct View {
    DeviceKind device_kind;
    std::span<const Chip> chips{};
    int current = 0;
    std::string_view why_not{};  ///< Empty unless there is no GPU.

    Device device(std::optional<int> index) const { return {device_kind, index.value_or(current)}; }
    /// Throws `unavailable` if there is no such GPU.
    const Chip& chip(std::optional<int> index) const;
    /// The first of this name, or null.
    const Chip* find(std::string_view name) const;
  };

  Connection(Setup setup, const RuntimeOptions& options);

  DeviceKind device_kind() const { return setup_.device_kind; }

  /// Leaves the driver as it is, unless there is no other way to ask. Allocates nothing once the
  /// driver has started.
  View look();
  /// Starts the driver.
  View open();
  bool is_open() const { return opened_; }
  /// On a GPU that `open` has shown.
  std::shared_ptr<Context> context(int index) const { return gpus_->context(index); }

 private:
  struct Survey {
    std::vector<Chip> chips;
    std::string why_not;
  };

  const Survey& survey(const std::string& library);
  std::string explain(std::string_view fault) const;

  Setup setup_;
  std::filesystem::path worker_;
  std::chrono::milliseconds timeout_;

  std::once_flag once_;
  std::atomic<bool> opened_ = false;
  Gpus* gpus_ = nullptr;
  std::string why_not_;

  std::mutex mutex_;
  ForkGuard fork_guard_{mutex_};
  /// By the values of the variables, which a server sets anew in each child that it forks.
  std::map<std::string, Survey> surveys_;
};

}  // namespace kiln
