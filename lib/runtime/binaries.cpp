#include "lib/runtime/binaries.h"

#include <future>

#include "base/fail.h"
#include "lib/compile/warnings.h"
#include "lib/specialize/specialize.h"
#include "lib/targets/vendor.h"

namespace kiln {
namespace {

/// The resources are the compiler's, but for the shared memory, which a launch asks for.
Fetched load(const Site& site, const std::string& function, const CacheEntry& wanted,
             const std::string& key, Binary& binary, bool compiled) {
  binary.resources.shared_bytes = wanted.resources.shared_bytes;
  return {{wanted.kernel, key, compiled, binary.resources},
          site.context ? site.context->load(function, binary) : nullptr};
}

/// Empty if none that fits is installed.
std::string version_of(Compiler& compiler) try {
  return compiler.version();
} catch (const Error& error) {
  if (error.code() != ErrorCode::unavailable) throw;
  return {};
}

/// A driver would refuse such an entry too, but with no reason, and only where it is loaded.
std::string misfit_of(const CacheEntry& entry, const Target& target) {
  const auto* gpu = dynamic_cast<const GpuTarget*>(&target);
  return gpu != nullptr ? gpu->misfit(entry.toolchain) : "";
}

}  // namespace

std::vector<Binaries::Job> Binaries::jobs_for(std::span<const KernelSpec* const> specs,
                                              const Site& site, const std::string& shape) {
  Compiler& compiler = site.target->compiler();
  const TargetInfo& target = site.target->info();
  const std::string version = toolchain(compiler);
  const std::vector<std::string> flags = compiler.options();

  std::vector<Job> jobs;
  for (const KernelSpec* spec : specs) {
    Source source = specialize(*spec, target);
    const std::string key = kernel_key(source, target, flags);
    cache::Wanted wanted{{.key = cache::entry_key(key, version),
                          .kernel_key = key,
                          .toolchain = version,
                          .target = target.name,
                          .kernel = spec->name,
                          .shape = shape,
                          .resources = {.shared_bytes = spec->shared_bytes}},
                         recipe_of(*spec, source, flags),
                         version.empty() || *options_.no_compile};
    jobs.push_back(
        {site, std::move(source), std::move(wanted), spec->variant || !spec->headers.empty()});
  }
  return jobs;
}

std::vector<cache::Wanted> Binaries::wanted_by(std::span<const Job> jobs) {
  std::vector<cache::Wanted> wanted;
  for (const Job& job : jobs) wanted.push_back(job.wanted);
  return wanted;
}

bool Binaries::holds(std::span<const KernelSpec* const> specs, const Site& site) {
  return tiers_.holds(wanted_by(jobs_for(specs, site, {})));
}

std::vector<Fetched> Binaries::fetch(std::span<const KernelSpec* const> specs, const Site& site,
                                     const std::string& shape) {
  const std::vector<Job> jobs = jobs_for(specs, site, shape);
  const std::vector<std::optional<Fetched>> cached = load_cached(jobs, Reach::this_machine);

  // With both policies, a process that is out of threads compiles one after another.
  std::vector<std::future<Fetched>> fetching(jobs.size());
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (cached[i]) continue;
    fetching[i] = std::async(std::launch::async | std::launch::deferred,
                             [this, &job = jobs[i]] { return fetch_once(job); });
  }
  std::vector<Fetched> fetched;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const std::optional<Fetched>& hit = cached[i];
    fetched.push_back(hit ? *hit : fetching[i].get());
  }
  return fetched;
}

std::string Binaries::toolchain(Compiler& compiler) {
  const std::string fingerprint = compiler.fingerprint();
  if (fingerprint.empty()) return version_of(compiler);
  // Asking a compiler takes a process, and many times longer than the rest of a hit.
  if (auto known = versions_.find(fingerprint)) return *known;
  std::optional<std::string> version = tiers_.toolchain(fingerprint);
  if (!version && !*options_.no_compile) {
    version = version_of(compiler);
    if (!version->empty()) tiers_.put_toolchain(fingerprint, *version);
  }
  // Not asked inside the memo, where threads would wait out a hung worker one after another.
  return versions_.get(fingerprint, [&] { return version.value_or(""); });
}

std::vector<std::optional<Fetched>> Binaries::load_cached(std::span<const Job> jobs, Reach reach,
                                                          std::string* misfit) {
  std::vector<std::optional<Fetched>> fetched(jobs.size());
  tiers_.find(
      wanted_by(jobs), reach, [&](std::size_t i, const CacheEntry& entry, std::string code) {
        const Job& job = jobs[i];
        const std::string why = job.wanted.any_toolchain ? misfit_of(entry, *job.site.target) : "";
        if (!why.empty()) {
          if (misfit != nullptr) *misfit = why;
          throw Error(ErrorCode::driver, why);
        }
        Binary binary{std::move(code), entry.resources};
        fetched[i] = load(job.site, job.source.entry, job.wanted.entry, entry.key, binary, false);
      });
  return fetched;
}

Fetched Binaries::fetch_once(const Job& job) {
  // Whoever held the lock has most likely stored what this was about to compile.
  const auto lock = job.wanted.any_toolchain ? nullptr : tiers_.claim(job.wanted);
  std::string misfit;
  if (auto cached = load_cached({&job, 1}, Reach::everywhere, &misfit)[0]) return *cached;
  const std::string why = tiers_.missed(job.wanted);
  if (*options_.no_compile) {
    fail(ErrorCode::not_cached, "the {} kernel is not in the cache ({})", job.wanted.entry.kernel,
         misfit.empty() ? why : "its entry from " + misfit);
  }
  return compile(job);  // With no compiler, this throws and says how to install one.
}

Fetched Binaries::compile(const Job& job) {
  CacheEntry entry = job.wanted.entry;
  const auto start = std::chrono::steady_clock::now();
  Binary binary = job.site.target->compiler().compile(job.source);
  entry.compile_seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  ++compiles_;
  compile_seconds_ += entry.compile_seconds;
  options_.log(LogLevel::info, fmt::format("compiled {} {} for {} in {:.2f} s", entry.key,
                                           entry.kernel, entry.shape, entry.compile_seconds));
  report_warnings(job, binary.log);

  // Loading comes first, so that what the device refuses is never stored.
  Fetched fetched = load(job.site, job.source.entry, entry, entry.key, binary, true);
  entry.resources = binary.resources;
  tiers_.put(entry, {job.source.text, std::move(binary.code)}, job.wanted.recipe);
  return fetched;
}

void Binaries::report_warnings(const Job& job, std::string_view log) {
  const std::string text = warnings_in(log);
  // The binaries of one kernel share its variant, and so its warnings.
  bool fresh = false;
  if (!text.empty()) warnings_.get(text, [&] { return fresh = true; });
  if (!fresh) return;
  const CacheEntry& entry = job.wanted.entry;
  // A user can do nothing about what some compiler makes of Kiln's own templates.
  options_.log(job.has_users_code ? LogLevel::warning : LogLevel::info,
               fmt::format("compiling {} for {}:\n{}", entry.kernel, entry.shape, text));
}

Stats Binaries::stats() const {
  return {.compiles = compiles_,
          .disk_hits = tiers_.hits(cache::Tier::local),
          .compile_seconds = compile_seconds_,
          .bundle_hits = tiers_.hits(cache::Tier::bundle),
          .remote_hits = tiers_.hits(cache::Tier::remote)};
}

}  // namespace kiln
