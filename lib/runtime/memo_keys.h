// What tells loaded kernels apart.
#pragma once

#include <bit>
#include <string>

#include "kiln/shape.h"
#include "kiln/target.h"

namespace kiln {

/// A memoised kernel keeps its target and context alive, so their addresses are not reused.
struct MemoKey {
  Shape shape;
  DType dtype;
  const Target* target;
  const Context* context;
  std::string prefill{}, decode{};  ///< Only a name with knobs is long enough to allocate.

  bool operator==(const MemoKey&) const = default;
};

struct MemoHash {
  std::size_t operator()(const MemoKey& key) const noexcept {
    const Shape& s = key.shape;
    auto hash = reinterpret_cast<std::size_t>(key.context) + std::bit_cast<std::size_t>(s.variant);
    for (const std::int64_t field :
         {s.q_heads, s.kv_heads, s.head_dim, s.v_head_dim, s.page_size,
          std::int64_t(int(s.topology) | int(s.mask) << 2 | int(key.dtype) << 4)}) {
      hash = hash * 1000003 + field;
    }
    return hash;
  }
};

struct CustomKey {
  std::string source_digest;
  const Target* target;
  const Context* context;

  bool operator==(const CustomKey&) const = default;
};

struct CustomHash {
  std::size_t operator()(const CustomKey& key) const noexcept {
    return std::hash<std::string>()(key.source_digest);
  }
};

}  // namespace kiln
