#include "cache/entry.h"

#include <zstd.h>

#include <cmath>
#include <cstring>
#include <ctime>

#include "base/fail.h"
#include "cache/redis/client.h"

namespace kiln::cache {
namespace {

constexpr std::int64_t max_binary_size = 256 << 20;
constexpr std::string_view message_start{"KILN\2\0\0\0", 8};
static_assert(message_start[4] == Cache::format_version);

/// All that the checksum covers, in the order of the format.
void each_sealed_field(auto& packed, auto& visit) {
  auto& e = packed.entry;
  [&](auto&... fields) {
    (visit(fields), ...);
  }(e.key, e.kernel_key, e.toolchain, e.target, e.kernel, e.shape, e.device, e.size, e.stored_size,
    e.resources.registers, e.resources.spill_bytes, e.resources.shared_bytes, e.compile_seconds,
    e.created, e.revision, packed.recipe, packed.source, packed.compressed);
}

struct FieldWriter {
  void operator()(auto number) { bytes.append(reinterpret_cast<char*>(&number), sizeof(number)); }

  void operator()(const std::string& text) {
    (*this)(std::uint64_t{text.size()});
    bytes += text;
  }

  std::string bytes;
};

struct FieldReader {
  void operator()(auto& number) {
    const std::string_view bytes = take(sizeof(number));
    if (!overran) std::memcpy(&number, bytes.data(), bytes.size());
  }

  void operator()(std::string& text) {
    std::uint64_t size = 0;
    (*this)(size);
    text = take(size);
  }

  std::string_view take(std::uint64_t size) {
    overran |= size > rest.size();
    const std::string_view bytes = rest.substr(0, size);
    rest.remove_prefix(bytes.size());
    return bytes;
  }

  std::string_view rest;
  bool overran = false;
};

}  // namespace

Packed pack(CacheEntry entry, const CacheContent& content, std::string recipe) {
  const std::string& binary = content.binary;
  if (std::ssize(binary) > max_binary_size) {
    fail(ErrorCode::cache, "an entry of {} bytes is over the limit of {}", binary.size(),
         max_binary_size);
  }
  std::string frame(ZSTD_compressBound(binary.size()), 0);
  const std::size_t size =
      ZSTD_compress(frame.data(), frame.size(), binary.data(), binary.size(), ZSTD_CLEVEL_DEFAULT);
  if (ZSTD_isError(size) != 0) fail(ErrorCode::cache, "zstd: {}", ZSTD_getErrorName(size));
  frame.resize(size);

  entry.key = entry_key(entry.kernel_key, entry.toolchain);
  entry.size = std::ssize(binary);
  entry.stored_size = std::ssize(frame);
  entry.created = std::time(nullptr);
  Packed packed{std::move(entry), std::move(recipe), content.source, std::move(frame)};
  packed.checksum = checksum_of(packed);
  return packed;
}

std::string checksum_of(const Packed& packed) {
  FieldWriter body;
  each_sealed_field(packed, body);
  return digest({body.bytes});
}

std::optional<CacheContent> unpack(const Packed& packed) {
  const CacheEntry& entry = packed.entry;
  const std::string& frame = packed.compressed;
  const auto size = ZSTD_getFrameContentSize(frame.data(), frame.size());  // Huge, if it is bad.
  if (packed.checksum != checksum_of(packed) || size > max_binary_size ||
      std::int64_t(size) != entry.size ||
      entry.key != entry_key(entry.kernel_key, entry.toolchain)) {
    return std::nullopt;
  }
  CacheContent content{packed.source, std::string(size, 0)};
  if (ZSTD_decompress(content.binary.data(), size, frame.data(), frame.size()) != size) {
    return std::nullopt;
  }
  return content;
}

std::string encode(const Packed& packed, std::string_view secret) {
  FieldWriter message{std::string(message_start)};
  each_sealed_field(packed, message);
  message(packed.checksum);
  return message.bytes + (secret.empty() ? std::string(hmac_size, 0) : hmac(message.bytes, secret));
}

std::optional<Packed> decode(std::string_view message, std::string_view secret) {
  if (!message.starts_with(message_start) || message.size() < message_start.size() + hmac_size) {
    return std::nullopt;
  }
  // Nothing is parsed until it is known who wrote it.
  const std::string_view covered = message.substr(0, message.size() - hmac_size);
  if (!secret.empty() && !has_hmac(covered, secret, message.substr(covered.size()))) {
    return std::nullopt;
  }
  Packed packed;
  FieldReader fields{covered.substr(message_start.size())};
  each_sealed_field(packed, fields);
  fields(packed.checksum);
  // SQLite would not give a NaN or a -0 back as it was.
  const double seconds = packed.entry.compile_seconds;
  if (fields.overran || !fields.rest.empty() || !std::isfinite(seconds) || std::signbit(seconds)) {
    return std::nullopt;
  }
  return packed;
}

}  // namespace kiln::cache
