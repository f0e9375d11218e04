// The commands that only look.
#include "cli/cache.h"

#include <fstream>

#include "base/fail.h"
#include "base/path.h"
#include "cli/interrupt.h"

namespace kiln::cli {
namespace {

/// What both `list` and `show` say of an entry, after its key.
Record summary(Field key, const CacheEntry& entry) {
  return {std::move(key),           {"target", entry.target},
          {"kernel", entry.kernel}, bytes_field("size", entry.size),
          {"hits", entry.hits},     date_field("last_used", entry.last_used),
          {"shape", entry.shape}};
}

/// Whether the file is this content, or like it is an ELF binary.
bool holds_the_like(const std::filesystem::path& path, const std::string& bytes) {
  constexpr std::string_view elf = "\177ELF";
  std::string held(bytes.size() + 1, 0);
  std::ifstream file(path, std::ios::binary);
  held.resize(file.read(held.data(), std::ssize(held)).gcount());
  return held.empty() || held == bytes || (held.starts_with(elf) && bytes.starts_with(elf));
}

void save(const std::filesystem::path& path, const std::string& bytes) {
  std::error_code ignored;
  if (is_regular_file(path, ignored) && !holds_the_like(path, bytes)) {
    reject("{} holds something else, and is left as it was; give another name", path.string());
  }
  std::ofstream file;
  // A pipe may wait for its reader, and keeps nothing.
  const auto whole = is_fifo(path, ignored) ? std::unique_lock<std::mutex>() : Interrupts::delay();
  file.open(path, std::ios::binary);
  const bool opened = file.is_open();
  file << bytes;
  file.close();
  if (file) return;
  const std::string reason = system_message();
  if (opened && is_regular_file(symlink_status(path, ignored))) remove(path, ignored);
  fail(ErrorCode::unavailable, "cannot write '{}': {}", path.string(), reason);
}

Field hit_rate_field(const CacheStats& stats) {
  const double lookups = double(stats.hits) + double(stats.misses);
  if (lookups == 0) return {"hit_rate", {}};
  const double rate = double(stats.hits) / lookups;
  return {"hit_rate", rate, fmt::format("{:.1f}%", 100 * rate)};
}

}  // namespace

Report cache_list(const ListFlags& flags) {
  return {Rows{[flags, filter = flags.filter()](const Rows::Visit& visit) {
    bool any = false;
    const auto show = [&](const CacheEntry& entry) {
      any = true;
      visit(summary(key_field(entry.key), entry));
    };
    flags.cache().list(show, filter, flags.order);
    if (any) return;
    note(filter == CacheFilter{} ? fmt::format("the cache in {} is empty", flags.place())
                                 : fmt::format("no entry in {} matches", flags.place()));
  }}};
}

Report cache_show(const ShowFlags& flags) {
  const Cache cache = flags.cache();
  const CacheEntry entry = cache.find(flags.key);
  if (flags.source) {
    return {entry.is_record() ? cache.read(entry).binary : cache.read(entry).source};
  }
  if (flags.binary_file) save(expanded(*flags.binary_file), cache.read(entry).binary);

  Record record = summary({"key", entry.key}, entry);
  append(record, {{"kernel_key", entry.kernel_key},
                  bytes_field("stored_size", entry.stored_size),
                  date_field("created", entry.created)});
  append(record, entry.is_record()
                     ? Record{{"device", entry.device}, {"text", cache.read(entry).binary}}
                     : Record{{"toolchain", entry.toolchain},
                              {"registers", entry.resources.registers},
                              {"spill_bytes", entry.resources.spill_bytes},
                              {"shared_bytes", entry.resources.shared_bytes},
                              seconds_field("compile_seconds", entry.compile_seconds)});
  return {record};
}

Report cache_stats(const CacheFlags& flags) {
  const CacheStats stats = flags.cache().stats();
  Record record{{flags.bundle ? "bundle" : "directory", flags.place()},
                {"entries", stats.entries},
                bytes_field("size", stats.size),
                bytes_field("file_size", stats.file_size),
                seconds_field("compile_seconds", stats.compile_seconds)};
  if (flags.bundle) return {record};
  const std::int64_t cap = *default_runtime().options().cache_size;
  append(record, {cap != 0 ? bytes_field("max_size", cap) : Field{"max_size", {}},
                  {"evictions", stats.evictions},
                  {"hits", stats.hits},
                  {"bundle_hits", stats.bundle_hits},
                  {"remote_hits", stats.remote_hits},
                  {"misses", stats.misses},
                  hit_rate_field(stats),
                  seconds_field("saved_seconds", stats.saved_seconds)});
  return {record};
}

}  // namespace kiln::cli
