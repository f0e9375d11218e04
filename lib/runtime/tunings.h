// The tuning records in the cache, and the kernels that they select.
#pragma once

#include <atomic>
#include <set>

#include "lib/runtime/binaries.h"
#include "lib/runtime/memo_keys.h"
#include "lib/shape/problem.h"

namespace kiln {

/// A kernel that was loaded before its runtime stored a tuning does not stand for one after.
struct TunedKey : MemoKey {
  std::uint64_t tunings_stored = 0;

  bool operator==(const TunedKey&) const = default;
};

/// Safe to use from many threads. A record that cannot be applied counts as none, with a warning.
class Tunings {
 public:
  using Models = std::set<cache::DeviceModel>;

  /// Both must outlive this.
  Tunings(const RuntimeOptions& options, Binaries& binaries)
      : options_(options), binaries_(binaries) {}

  std::optional<Tuning> find(const Problem& problem, const TargetInfo& target,
                             const std::string& device, Reach reach = Reach::everywhere);
  /// Its binaries first. Throws `cache` if the cache does not keep it.
  void put(const Problem& problem, const Site& site, const Tuning& tuning);
  std::uint64_t stored() const { return stored_; }

  /// The kernels of a valid request on this model of device, if a record has a say in them.
  std::optional<Selection> select(const KernelRequest& request, const TargetInfo& target,
                                  const std::string& device, Reach reach);
  /// The default kernels, and then those of each of the models that is of this target.
  std::vector<Selection> select_all(const KernelRequest& request, const TargetInfo& target,
                                    const Models& models);

  /// Only the first is a warning: an old cache may hold a record like it for every shape.
  void pass_over(const Problem& problem, std::string_view reason);

 private:
  const RuntimeOptions& options_;
  Binaries& binaries_;
  std::atomic<std::uint64_t> stored_ = 0;
  std::atomic<bool> warned_ = false;
};

}  // namespace kiln
