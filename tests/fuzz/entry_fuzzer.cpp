// Entries from elsewhere: a message from the remote tier, or a whole bundle.
#include <unistd.h>

#include <fstream>

#include "cache/bundle.h"
#include "cache/recipe.h"
#include "tests/fuzz/fuzz.h"

namespace {

using namespace kiln;

void read_entry(cache::Packed packed) {
  cache::explain_miss({}, {packed.source}, {&packed, 1});
  // No fuzzer finds a checksum, but whoever can write an entry can write that too.
  packed.checksum = cache::checksum_of(packed);
  if (const auto content = cache::unpack(packed)) {
    fuzz::require(std::ssize(content->binary) == packed.entry.size, "a binary has its stated size");
  }
}

void read_message(std::string_view bytes) {
  fuzz::require(!cache::decode(bytes, "unknown to the fuzzer"), "an HMAC is not forged");
  const std::optional<cache::Packed> packed = cache::decode(bytes, "");
  if (!packed) return;
  const std::string sent = cache::encode(*packed, "secret");
  const std::size_t covered = bytes.size() - 32;
  fuzz::require(sent.substr(0, covered) == bytes.substr(0, covered), "an entry has one spelling");
  fuzz::require(cache::decode(sent, "secret").has_value(), "what is signed is taken");
  read_entry(*packed);
}

void read_bundle(std::string_view bytes) {
  const auto path =
      std::filesystem::temp_directory_path() / ("kiln-fuzz-" + std::to_string(getpid()));
  std::ofstream(path, std::ios::binary) << bytes;
  fuzz::unless_refused(ErrorCode::cache, [&] {
    cache::visit_bundle(path, [](cache::Store& store) {
      store.list({}, {}, [&](const CacheEntry& entry) {
        for (const cache::Packed& packed : store.with_kernel_key(entry.kernel_key, ""))
          read_entry(packed);
        store.neighbours(entry);
      });
      store.stats();
      store.verify();
    });
    return true;
  });
  std::filesystem::remove(path);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view bytes = fuzz::as_text(data, size);
  bytes.starts_with("SQLite") ? read_bundle(bytes) : read_message(bytes);
  return 0;
}
