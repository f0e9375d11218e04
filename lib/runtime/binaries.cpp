#include "lib/runtime/binaries.h"

#include <future>

#include "cache/digest.h"
#include "cache/lock.h"
#include "lib/base/fail.h"
#include "lib/specialize/specialize.h"

namespace kiln {
namespace {

Fetched load(const Site& site, const std::string& function, const std::string& kernel,
             const CacheEntry& entry, const Binary& binary, bool compiled) {
  return {{kernel, entry.key, compiled, binary.resources},
          site.context ? site.context->load(function, binary) : nullptr};
}

}  // namespace

template <class Visit>
bool Binaries::with_store(Access access, Visit visit) {
  const std::filesystem::path& directory = options_.cache_dir;
  // A second try, since what has just been compiled belongs in the database that replaces a bad
  // one.
  for (int tries = 0; tries < 2; ++tries) {
    try {
      auto store = access == Access::write ? cache::Store::open_or_create(directory)
                                           : cache::Store::open(directory);
      if (store) visit(*store);
      return store.has_value();
    } catch (const Error& error) {
      if (error.code() != ErrorCode::cache) throw;
      const auto* database = dynamic_cast<const cache::DatabaseError*>(&error);
      const bool corrupt = database != nullptr && database->corrupt();
      warn(fmt::format("cannot use the cache in {}: {}; {}", directory.string(), error.what(),
                       corrupt ? "starting a new one" : "compiling without it"));
      if (!corrupt) break;
      cache::Store::discard_if_corrupt(directory);
    }
  }
  return false;
}

void Binaries::warn(const std::string& text) {
  options_.log(warned_.exchange(true) ? LogLevel::info : LogLevel::warning, text);
}

std::vector<Fetched> Binaries::fetch(std::span<const KernelSpec* const> specs, const Site& site,
                                     const std::string& shape) {
  Compiler& compiler = site.target->compiler();
  const TargetInfo& target = site.target->info();
  const std::string version = toolchain(compiler);

  std::vector<Job> jobs;
  for (const KernelSpec* spec : specs) {
    Source source = specialize(*spec, target);
    const std::string key = kernel_key(source, target, compiler.options());
    jobs.push_back({site,
                    std::move(source),
                    {.key = cache::entry_key(key, version),
                     .kernel_key = key,
                     .toolchain = version,
                     .target = target.name,
                     .kernel = spec->name,
                     .shape = shape,
                     .resources = {.shared_bytes = spec->shared_bytes}},
                    version.empty()});
  }

  std::vector<std::optional<Fetched>> cached(jobs.size());
  with_store(Access::read, [&](cache::Store& store) {
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      if (!cached[i]) cached[i] = load_cached(store, jobs[i]);
    }
  });

  // With both policies, a process that is out of threads compiles one after another.
  std::vector<std::future<Fetched>> compiling(jobs.size());
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    if (cached[i]) continue;
    compiling[i] = std::async(std::launch::async | std::launch::deferred,
                              [this, &job = jobs[i]] { return compile_once(job); });
  }
  std::vector<Fetched> fetched;
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    const std::optional<Fetched>& hit = cached[i];
    fetched.push_back(hit ? *hit : compiling[i].get());
  }
  return fetched;
}

std::string Binaries::toolchain(Compiler& compiler) {
  // Asking a compiler takes a process, and many times longer than the rest of a hit.
  const std::string fingerprint = compiler.fingerprint();
  std::optional<std::string> version;
  if (!fingerprint.empty()) {
    with_store(Access::read, [&](cache::Store& store) { version = store.toolchain(fingerprint); });
  }
  if (version) return *version;
  try {
    version = compiler.version();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unavailable) throw;
    return {};
  }
  if (!fingerprint.empty()) {
    with_store(Access::write,
               [&](cache::Store& store) { store.put_toolchain(fingerprint, *version); });
  }
  return *version;
}

std::optional<Fetched> Binaries::load_cached(cache::Store& store, const Job& job) {
  for (const CacheEntry& entry : store.with_kernel_key(job.entry.kernel_key)) {
    if (!job.any_toolchain && entry.key != job.entry.key) continue;
    // The checksum ties the content to the key, and this ties the key to the kernel.
    const bool own = entry.key == cache::entry_key(job.entry.kernel_key, entry.toolchain);
    std::optional<CacheContent> content = own ? store.read(entry.key) : std::nullopt;
    if (!content) {
      warn(fmt::format("cache entry {} is damaged, and is not used", entry.key));
      continue;
    }
    Binary binary{std::move(content->binary), entry.resources};
    binary.resources.shared_bytes = job.entry.resources.shared_bytes;
    try {
      Fetched fetched = load(job.site, job.source.entry, job.entry.kernel, entry, binary, false);
      store.count_hit(entry.key);
      options_.log(LogLevel::info,
                   fmt::format("hit {} {} for {}", entry.key, entry.kernel, job.entry.shape));
      const std::lock_guard lock(mutex_);
      ++stats_.disk_hits;
      return fetched;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::driver) throw;
      warn(fmt::format("cache entry {} does not load, and is not used: {}", entry.key,
                       error.what()));
    }
  }
  return std::nullopt;
}

Fetched Binaries::compile_once(Job& job) {
  if (options_.no_compile.value_or(false)) {
    fail(ErrorCode::not_cached, "the {} kernel is not in the cache", job.entry.kernel);
  }
  if (job.any_toolchain) return compile(job);  // Throws, and says how to install the compiler.
  // A rival that cannot store its result is not worth waiting for.
  if (!with_store(Access::write, [](cache::Store&) {})) return compile(job);
  // Whoever held the lock has most likely stored what this was about to compile.
  const cache::Lock lock(options_.cache_dir, job.entry.key, options_.compile_timeout);
  std::optional<Fetched> cached;
  with_store(Access::read, [&](cache::Store& store) { cached = load_cached(store, job); });
  return cached ? *cached : compile(job);
}

Fetched Binaries::compile(Job& job) {
  CacheEntry& entry = job.entry;
  const auto start = std::chrono::steady_clock::now();
  Binary binary = job.site.target->compiler().compile(job.source);
  entry.compile_seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  binary.resources.shared_bytes = entry.resources.shared_bytes;
  entry.resources = binary.resources;
  {
    const std::lock_guard lock(mutex_);
    ++stats_.compiles;
    stats_.compile_seconds += entry.compile_seconds;
  }
  options_.log(LogLevel::info, fmt::format("compiled {} {} for {} in {:.2f} s", entry.key,
                                           entry.kernel, entry.shape, entry.compile_seconds));

  // Loading comes first, so that what the device refuses is never stored.
  Fetched fetched = load(job.site, job.source.entry, job.entry.kernel, entry, binary, true);
  with_store(Access::write,
             [&](cache::Store& store) { store.put(entry, {job.source.text, binary.code}); });
  return fetched;
}

Stats Binaries::stats() const {
  const std::lock_guard lock(mutex_);
  return stats_;
}

}  // namespace kiln
