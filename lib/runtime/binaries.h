// From a kernel's parameters to a loaded binary: the cache first, the compiler on a miss.
#pragma once

#include <atomic>
#include <span>

#include "cache/tiers.h"
#include "kiln/runtime.h"
#include "lib/kernels/spec.h"
#include "lib/runtime/memo.h"
#include "lib/targets/site.h"

namespace kiln {

using Reach = cache::Tiers::Reach;

struct Fetched {
  BinaryInfo info;
  std::shared_ptr<Module> module;  ///< Null if the site has no context.
};

/// Safe to use from many threads. Cache trouble is a miss and one warning, never a failure.
class Binaries {
 public:
  /// `options` must outlive this.
  explicit Binaries(const RuntimeOptions& options) : options_(options), tiers_(options) {}

  /// Those that the cache lacks are compiled side by side. `shape` labels new entries.
  std::vector<Fetched> fetch(std::span<const KernelSpec* const> specs, const Site& site,
                             const std::string& shape);

  /// Whether the bundles and the cache directory have them all.
  bool holds(std::span<const KernelSpec* const> specs, const Site& site);

  cache::Tiers& tiers() { return tiers_; }

  /// All but `memory_hits`.
  Stats stats() const;

 private:
  struct Job {
    const Site& site;
    Source source;
    cache::Wanted wanted;
    bool has_users_code;
  };

  std::vector<Job> jobs_for(std::span<const KernelSpec* const> specs, const Site& site,
                            const std::string& shape);
  static std::vector<cache::Wanted> wanted_by(std::span<const Job> jobs);
  /// Empty if no compiler that fits is installed, or may not be started to ask.
  std::string toolchain(Compiler& compiler);

  /// `misfit`, if given, gets the reason for passing over an entry of another toolchain.
  std::vector<std::optional<Fetched>> load_cached(std::span<const Job> jobs, Reach reach,
                                                  std::string* misfit = nullptr);
  Fetched fetch_once(const Job& job);
  Fetched compile(const Job& job);
  void report_warnings(const Job& job, std::string_view log);

  const RuntimeOptions& options_;
  cache::Tiers tiers_;
  Memo<std::string, std::string, std::hash<std::string>> versions_{16};  ///< By fingerprint.
  Memo<std::string, bool, std::hash<std::string>> warnings_{64};         ///< Those given.
  std::atomic<std::uint64_t> compiles_ = 0;
  std::atomic<double> compile_seconds_ = 0;
};

}  // namespace kiln
