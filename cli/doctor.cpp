// kiln doctor: what this machine has, what it lacks, and how to get it.
#include <algorithm>
#include <map>

#include "base/fail.h"
#include "cli/commands.h"
#include "kiln/cache.h"

namespace kiln::cli {
namespace {

/// What could not be found. Targets that lack a thing for the same reason share a row.
class Missing {
 public:
  /// The result of `look`; or nothing if that throws, and then the reason is kept.
  template <class Look>
  std::optional<std::string> try_to_find(const std::string& what, const std::string& needed_by,
                                         Look look) {
    try {
      return look();
    } catch (const Error& error) {
      std::string& all = needed_by_[{what, error.what()}];
      all += (all.empty() ? "" : " ") + needed_by;
      return std::nullopt;
    }
  }

  Table table() const {
    Table rows;
    for (const auto& [lack, needed_by] : needed_by_) {
      rows.push_back({{"missing", lack.first}, {"for", needed_by}, {"reason", lack.second}});
    }
    return rows;
  }

 private:
  std::map<std::pair<std::string, std::string>, std::string> needed_by_;
};

Value or_null(const std::optional<std::string>& text) { return text ? Value(*text) : Value(); }

}  // namespace

Report doctor() {
  Runtime& runtime = default_runtime();
  Missing missing;
  const RuntimeOptions& options = runtime.options();
  const auto cache = missing.try_to_find("cache", "all", [&] {
    Cache(options).check_writable();
    return options.cache_dir.string();
  });
  Table bundles;
  for (const auto& file : options.bundles) {
    missing.try_to_find("bundle", "all", [&] {
      const std::int64_t entries = Cache::of_bundle(file).stats().entries;
      bundles.push_back({{"bundle", file.string()}, {"entries", entries}});
      return file.string();
    });
  }
  const auto remote =
      options.remote.empty()
          ? std::nullopt
          : missing.try_to_find("remote", "all", [&] { return Cache(options).check_remote(); });
  const auto usual =
      missing.try_to_find("target", "this GPU", [&] { return runtime.target()->info().name; });

  Table targets;
  bool usual_compiles = false;
  std::map<std::string, std::string> versions;  // By fingerprint: to ask for one takes a process.
  for (const auto& target : runtime.targets()) {
    const std::string& name = target->info().name;
    const std::string location = target->compiler().location();
    const auto compiler = missing.try_to_find("compiler", name, [&] {
      const std::string stamp = target->compiler().fingerprint();
      if (!versions.contains(stamp)) versions.emplace(stamp, target->compiler().version());
      return versions[stamp];
    });
    const auto device =
        missing.try_to_find("device", name, [&] { return target->context(std::nullopt)->model(); });
    const std::string driver = Runtime::driver(*target);
    usual_compiles |= name == usual && compiler;
    targets.push_back({{"target", name},
                       {"device", or_null(device)},
                       {"driver", driver.empty() ? Value() : Value(driver)},
                       {"compiler", or_null(compiler)},
                       {"location", compiler ? Value(location) : Value()}});
  }

  const Record record{{"version", std::string(version())},
                      {"default_target", or_null(usual)},
                      {"cache", or_null(cache)},
                      {"remote", or_null(remote)},
                      {"signed", !options.remote_secret.empty()},
                      {"worker", options.worker.string()},
                      {"bundles", bundles},
                      {"targets", targets},
                      {"missing", missing.table()}};
  if (cache && usual_compiles) return {record};
  return {record,
          Error(ErrorCode::unavailable, "this machine cannot compile and cache its kernels")};
}

}  // namespace kiln::cli
