#include "lib/cli/cache.h"

#include "kiln/cache.h"

#include <fstream>

#include "lib/base/fail.h"

namespace kiln::cli {
namespace {

const std::filesystem::path& directory() { return default_runtime().options().cache_dir; }

/// What both `list` and `show` say of an entry, after its key.
Record summary(Field key, const CacheEntry& entry) {
  return {std::move(key),           {"target", entry.target},
          {"kernel", entry.kernel}, bytes_field("size", entry.size),
          {"hits", entry.hits},     date_field("last_used", entry.last_used),
          {"shape", entry.shape}};
}

void save(const std::string& path, const std::string& bytes) {
  std::ofstream file(path, std::ios::binary);
  file << bytes;
  file.close();
  if (!file) fail(ErrorCode::unavailable, "cannot write '{}': {}", path, system_message());
}

}  // namespace

Report cache_list() {
  Table table;
  Cache(directory()).list([&](const CacheEntry& entry) {
    table.push_back(summary(key_field(entry.key), entry));
  });
  if (table.empty()) note(fmt::format("the cache in {} is empty", directory().string()));
  return {std::move(table)};
}

Report cache_show(const ShowFlags& flags) {
  const Cache cache(directory());
  const CacheEntry entry = cache.find(flags.key);
  if (flags.source) return {cache.read(entry).source};
  if (flags.binary_file) save(*flags.binary_file, cache.read(entry).binary);

  Record record = summary({"key", entry.key}, entry);
  append(record, {{"toolchain", entry.toolchain},
                  {"kernel_key", entry.kernel_key},
                  bytes_field("stored_size", entry.stored_size),
                  {"registers", entry.resources.registers},
                  {"spill_bytes", entry.resources.spill_bytes},
                  {"shared_bytes", entry.resources.shared_bytes},
                  seconds_field("compile_seconds", entry.compile_seconds),
                  date_field("created", entry.created)});
  return {record};
}

Report cache_stats() {
  const CacheStats stats = Cache(directory()).stats();
  return {Record{{"directory", directory().string()},
                 {"entries", stats.entries},
                 bytes_field("size", stats.size),
                 bytes_field("file_size", stats.file_size),
                 {"hits", stats.hits},
                 seconds_field("compile_seconds", stats.compile_seconds),
                 seconds_field("saved_seconds", stats.saved_seconds)}};
}

}  // namespace kiln::cli
