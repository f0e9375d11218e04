#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kiln/tensor.h"
#include "kiln/variant.h"

namespace kiln {

/// Where the rows of a sequence lie.
enum class Topology : std::uint8_t {
  dense,   ///< q `[B, Sq, H, D]`; k and v `[B, Sk, Hkv, D]`.
  varlen,  ///< q `[Tq, H, D]`; k and v `[Tk, Hkv, D]`.
  paged,   ///< q `[Tq, H, D]`; k and v `[pages, page_size, Hkv, D]`.
};

/// Queries are aligned with the last keys. A causal window is `window` with a right side of 0.
enum class Mask : std::uint8_t { full, causal, window };

/// `neox` pairs columns m and m + rot/2; `interleaved` pairs 2m and 2m + 1.
enum class Rope : std::uint8_t { none, neox, interleaved };

/// What `Arguments::key_indices` lists.
enum class Sparse : std::uint8_t {
  none,
  keys,    ///< For each query, keys of its own sequence.
  slots,   ///< For each query, slots of the pool. It is paged, but has no table or lengths.
  blocks,  ///< For each block of queries, keys of their sequence: a block mask.
};

inline constexpr std::int64_t max_head_dim = 576;

/// As a page size: each sequence lies in one page, so a block table has one column. One kernel then
/// takes pages of any length.
inline constexpr std::int64_t whole_sequence = INT32_MAX;

/// What is compiled in. Batch size, lengths, strides and all values are launch arguments.
struct Shape {
  Topology topology = Topology::dense;
  std::int64_t q_heads = 0;
  std::int64_t kv_heads = 0;  ///< Divides `q_heads`. 0: the same as `q_heads`.
  std::int64_t head_dim = 0;
  std::int64_t v_head_dim = 0;  ///< 0: the same as `head_dim`.
  std::int64_t page_size = 0;   ///< For the paged topology alone.
  Mask mask = Mask::full;
  bool softcap = false;
  bool alibi = false;
  bool sinks = false;
  Rope rope = Rope::none;
  /// The type of k and v: that of q, or any FP8 under 16-bit queries. With `scale_dtype`, also
  /// `int8` or `fp4`.
  std::optional<DType> kv_dtype{};
  Variant variant{};
  /// `fp8`, for a result that is quantised as it is stored. Any other is normalised to nothing: the
  /// result then has the type of q, or under FP8 queries either 16-bit type.
  std::optional<DType> out_dtype{};
  Sparse sparse = Sparse::none;
  std::int64_t index_block = 0;  ///< With `sparse`: the keys that an entry stands for. 0: one.
  /// `fp32`, `fp8` or `ue8m0`, if k and v have scales for each token.
  std::optional<DType> scale_dtype{};
  std::int64_t scale_group = 0;  ///< The values that share such a scale. 0: all of a head's.
  /// With those: the last columns of k that are stored apart, in the type of q. So are any of v
  /// from the same column on.
  std::int64_t kv_tail = 0;

  bool operator==(const Shape&) const = default;
};

/// Fills in the defaults. Throws if Kiln has no kernel for the result.
KILN_API Shape normalize(const Shape& shape, DType dtype);

/// One line for people, such as "paged bf16 32/8 heads d128 page 16 causal".
KILN_API std::string describe(const Shape& shape, DType dtype);

KILN_API std::string_view name(Topology topology);
KILN_API std::string_view name(Mask mask);
KILN_API std::string_view name(Rope rope);
KILN_API std::string_view name(Sparse sparse);

// These throw an error that lists the valid names.
KILN_API Topology parse_topology(std::string_view text);
KILN_API Mask parse_mask(std::string_view text);
KILN_API Rope parse_rope(std::string_view text);
KILN_API Sparse parse_sparse(std::string_view text);

}  // namespace kiln
