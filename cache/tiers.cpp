#include "cache/tiers.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "cache/bundle.h"
#include "cache/redis/outbox.h"
#include "cache/sync.h"

namespace kiln::cache {
namespace {

using Intent = Local::Intent;

constexpr std::string_view record_toolchain = "none";

/// For what only refines a result, and has nothing to add to the warning that a lookup gives.
void quietly(const std::function<void()>& action) try { action(); } catch (const Error& error) {
  if (error.code() != ErrorCode::cache) throw;
}

}  // namespace

Tiers::Tiers(const RuntimeOptions& options)
    : options_(options),
      local_(options, [this](const std::string& text) { warn(*directory_, text); }) {
  for (const auto& file : options.bundles) shelves_.emplace_back(Tier::bundle, file.string());
  directory_ = &shelves_.emplace_back(Tier::local, options.cache_dir.string());
  if (options.remote.empty()) return;
  try {
    for (auto* remote : {&reader_, &writer_}) remote->emplace(options, *options.remote_timeout);
  } catch (const Error& error) {
    url_fault_ = error.what();
  }
  shelves_.emplace_back(Tier::remote, reader_ ? reader_->name() : "");
}

Tiers::~Tiers() {
  if (const std::size_t dropped = writer_ ? outbox::settle(this) : 0; dropped != 0) {
    warn(shelves_.back(),
         fmt::format("{} entries were not sent in time; `kiln cache push` sends them", dropped));
  }
}

void Tiers::find(std::span<const Wanted> wanted, Reach reach, const Load& load) {
  std::vector<Hit> hits;
  std::vector<bool> served(wanted.size());
  for (Shelf& shelf : shelves_) {
    if (hits.size() == wanted.size()) break;
    if (shelf.tier == Tier::remote && reach == Reach::this_machine) break;
    std::vector<std::vector<Packed>> found;
    attempt(shelf, [&] { found = candidates(shelf, wanted); });
    for (std::size_t i = 0; i < found.size(); ++i) {
      const auto exact = [&](const Packed& p) { return p.entry.key == wanted[i].entry.key; };
      std::ranges::stable_partition(found[i], exact);
      for (const Packed& packed : found[i]) {
        if (served[i]) break;
        served[i] = take(shelf, packed, wanted[i], std::bind_front(load, i, packed.entry));
        if (served[i]) hits.push_back({packed.entry, shelf.tier});
      }
    }
  }
  if (!hits.empty()) count(hits);
}

bool Tiers::holds(std::span<const Wanted> wanted) const {
  std::set<const Wanted*> held;
  read_this_machine([&](const Shelf&, Store& store) {
    for (const Wanted& one : wanted) {
      if (!store.with_kernel_key(one.entry.kernel_key, one.toolchain()).empty()) held.insert(&one);
    }
  });
  return held.size() == wanted.size();
}

std::unique_ptr<Lock> Tiers::claim(const Wanted& wanted) {
  // A rival that cannot store its result is not worth waiting for.
  if (!attempt(*directory_, [&] { local_.visit(Intent::write, &Store::begin); })) return nullptr;
  return std::make_unique<Lock>(options_.cache_dir, wanted.entry.key, options_.compile_timeout);
}

std::string Tiers::missed(const Wanted& wanted) {
  const CacheEntry& entry = wanted.entry;
  quietly([&] { local_.visit(Intent::as_found, &Store::count_miss); });
  std::vector<Packed> others;
  std::vector<std::string> places;
  read_this_machine([&](const Shelf& shelf, Store& store) {
    std::ranges::move(store.neighbours(entry), std::back_inserter(others));
    places.resize(
        others.size(),
        fmt::format("the {} {}", shelf.tier == Tier::bundle ? "bundle" : "cache", shelf.name));
  });
  std::string why = explain_miss(entry, wanted.recipe, others, places);
  options_.log(LogLevel::info,
               fmt::format("miss {} {} for {}: {}", entry.key, entry.kernel, entry.shape, why));
  return why;
}

void Tiers::put(const CacheEntry& entry, const CacheContent& content, const Recipe& recipe) {
  attempt(*directory_, [&] {
    const Packed packed = pack(entry, content, recipe.stamped());
    if (!options_.remote.empty()) send(packed);
    keep(packed);
  });
}

void Tiers::flush() {
  if (writer_) outbox::flush(this);
  const std::vector<std::string> keys = unsent_.all();
  if (keys.empty()) return;
  try {
    // One slow answer must not undo a long prewarm.
    Remote remote = Remote::patient(options_);
    const Origin directory = [&](const StoreVisitor& visit) { local_.visit(Intent::use, visit); };
    // A statement takes only so many values.
    for (auto next = keys.begin(); next != keys.end();) {
      const auto first = std::exchange(next, std::ranges::next(next, 500, keys.end()));
      push(directory, {.keys = {first, next}}, remote);
    }
  } catch (const Error& error) {
    fail(ErrorCode::cache,
         "the remote tier lacks {} new entries ({}). They are in {}, and `kiln cache push` sends "
         "them",
         keys.size(), error.what(), directory_->name);
  }
  unsent_.remove(keys);
}

std::optional<std::string> Tiers::find_record(std::string_view key, Reach reach) {
  const std::optional<Packed> record = newest_record(key, reach);
  if (!record) return std::nullopt;
  count(std::array{Hit{record->entry, Tier::local}});
  return unpack(*record)->binary;
}

void Tiers::put_record(const RecordName& name, std::string_view text) {
  using namespace std::chrono;
  std::int64_t revision =
      duration_cast<microseconds>(system_clock::now().time_since_epoch()).count();
  // It must win even over one from a machine whose clock is ahead.
  if (const auto former = newest_record(name.key, Reach::everywhere);
      former && former->entry.revision < INT64_MAX) {
    revision = std::max(revision, former->entry.revision + 1);
  }
  put({.kernel_key = name.key,
       .toolchain = std::string(record_toolchain),
       .target = name.target,
       .kernel = "tuning",
       .shape = name.shape,
       .device = name.device,
       .revision = revision},
      {{}, std::string(text)}, {});
  if (writer_) outbox::flush(this);  // A tuner exits next.
}

std::set<DeviceModel> Tiers::models() const {
  std::set<DeviceModel> all;
  read_this_machine([&](const Shelf&, Store& store) { all.merge(store.models()); });
  return all;
}

std::optional<std::string> Tiers::toolchain(std::string_view fingerprint) {
  std::optional<std::string> version;
  attempt(*directory_, [&] {
    read(*directory_, [&](Store& store) { version = store.toolchain(fingerprint); });
  });
  return version;
}

void Tiers::put_toolchain(std::string_view fingerprint, std::string_view version) {
  // A host that lives on bundles need have nowhere to write.
  quietly([&] {
    local_.visit(Intent::write, [&](Store& store) { store.put_toolchain(fingerprint, version); });
  });
}

std::vector<std::vector<Packed>> Tiers::candidates(Shelf& shelf, std::span<const Wanted> wanted) {
  std::vector<std::vector<Packed>> found(wanted.size());
  if (shelf.tier == Tier::remote) {
    std::ranges::transform(wanted, found.begin(),
                           [&](const Wanted& one) { return ask_server(shelf, one); });
    return found;
  }
  read(shelf, [&](Store& store) {
    std::ranges::transform(wanted, found.begin(), [&](const Wanted& one) {
      return store.with_kernel_key(one.entry.kernel_key, one.toolchain());
    });
  });
  return found;
}

std::vector<Packed> Tiers::ask_server(Shelf& shelf, const Wanted& wanted) {
  if (!reader_) throw Error(ErrorCode::cache, url_fault_);
  const std::string& kernel_key = wanted.entry.kernel_key;
  Remote::Haul haul = reader_->with_kernel_key(kernel_key, wanted.toolchain());
  if (haul.rejected != 0) {
    warn(shelf, fmt::format("an entry for {} in {} {}, and is not used", kernel_key, shelf.name,
                            options_.remote_secret.empty() ? "is damaged" : "fails its HMAC"));
  }
  return std::move(haul.entries);
}

std::optional<CacheContent> Tiers::checked(Shelf& shelf, const Packed& packed,
                                           std::string_view kernel_key) {
  // A checksum or an HMAC shows what an entry is, and not that it was in its own place.
  auto content = packed.entry.kernel_key == kernel_key ? unpack(packed) : std::nullopt;
  if (content) return content;
  warn(shelf,
       fmt::format("entry {} in {} is damaged, and is not used", packed.entry.key, shelf.name));
  return std::nullopt;
}

bool Tiers::take(Shelf& shelf, const Packed& packed, const Wanted& wanted,
                 const std::function<void(std::string)>& load) {
  const CacheEntry& entry = packed.entry;
  std::optional<CacheContent> content = checked(shelf, packed, wanted.entry.kernel_key);
  if (!content || (!wanted.any_toolchain && entry.key != wanted.entry.key)) return false;
  try {
    load(std::move(content->binary));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::driver) throw;
    warn(shelf, fmt::format("entry {} in {} does not load, and is not used: {}", entry.key,
                            shelf.name, error.what()));
    return false;
  }
  if (shelf.tier == Tier::remote) attempt(*directory_, [&] { keep(packed); });
  ++hits_[std::size_t(shelf.tier)];
  options_.log(LogLevel::info, fmt::format("hit {} {} for {} in {}", entry.key, entry.kernel,
                                           wanted.entry.shape, shelf.name));
  return true;
}

void Tiers::count(std::span<const Hit> hits) {
  quietly([&] { local_.visit(Intent::as_found, [&](Store& store) { store.count_hits(hits); }); });
}

std::optional<Packed> Tiers::newest_record(std::string_view key, Reach reach) {
  const Wanted record{{.kernel_key = std::string(key), .toolchain = std::string(record_toolchain)}};
  std::optional<Packed> newest;
  for (Shelf& shelf : shelves_) {
    if (shelf.tier == Tier::remote && reach == Reach::this_machine) break;
    quietly([&] {
      std::vector<std::vector<Packed>> found = candidates(shelf, {&record, 1});
      for (Packed& packed : found[0]) {
        if (!checked(shelf, packed, key) || !supersedes(packed, newest)) continue;
        newest = std::move(packed);
        if (shelf.tier == Tier::remote) keep(*newest);
      }
    });
  }
  return newest;
}

void Tiers::keep(const Packed& packed) {
  local_.require_room(packed);
  const std::int64_t evicted = local_.add([&](Store& store) {
    // A binary replaces one that is sound, since the driver may have refused that.
    packed.entry.is_record() ? void(store.merge(packed)) : store.put(packed);
  });
  if (evicted == 0) return;
  options_.log(LogLevel::info,
               fmt::format("evicted {} entries, to stay within {} bytes", evicted, local_.cap()));
}

void Tiers::send(const Packed& packed) {
  unsent_.add(packed.entry.key);
  if (!writer_) return;
  const bool posted = outbox::post(this, [this, packed] {
    try {
      packed.entry.is_record() ? void(writer_->merge({&packed, 1})) : writer_->put(packed);
      unsent_.remove({packed.entry.key});
    } catch (const std::exception& error) {
      warn(shelves_.back(), fmt::format("{}; `kiln cache push` sends what it lacks", error.what()));
    }
  });
  if (!posted) warn(shelves_.back(), "cannot queue an entry; `kiln cache push` sends it");
}

void Tiers::read(const Shelf& shelf, const StoreVisitor& visit) const {
  shelf.tier == Tier::bundle ? visit_bundle(shelf.name, visit)
                             : void(local_.visit(Intent::use, visit));
}

void Tiers::read_this_machine(const std::function<void(const Shelf&, Store&)>& visit) const {
  for (const Shelf& shelf : shelves_) {
    if (shelf.tier != Tier::remote)
      quietly([&] { read(shelf, [&](Store& store) { visit(shelf, store); }); });
  }
}

bool Tiers::attempt(Shelf& shelf, const std::function<void()>& action) try {
  action();
  return true;
} catch (const Error& error) {
  if (error.code() != ErrorCode::cache) throw;
  warn(shelf, fmt::format("{}; going on without it", error.what()));
  return false;
}

void Tiers::warn(Shelf& shelf, const std::string& text) const {
  options_.log(shelf.warned.exchange(true) ? LogLevel::info : LogLevel::warning, text);
}

}  // namespace kiln::cache
