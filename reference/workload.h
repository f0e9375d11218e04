// Random inputs for any shape and any mix of options.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "reference/call.h"

namespace kiln::reference {

struct Lengths {
  std::int64_t q, kv;  ///< `kv` counts appended keys too.

  bool operator==(const Lengths&) const = default;
};

/// A sequence begins with the same whole pages as an earlier one, up to so many keys that both have
/// cached.
struct Prefix {
  std::int64_t sequence = 0, keys = 0;
};

enum class Layout : std::uint8_t {
  contiguous,
  heads_first,  ///< Heads before rows: BHSD, or an HND cache.
  sliced,       ///< Part of a wider tensor, as of a fused QKV, with NaN all around.
};

/// For one parameter of a variant: the numbers given, or else random ones.
struct GivenValue {
  struct Range {
    double low, high;  ///< Both inclusive.
  };

  std::string name{};
  std::vector<double> numbers{};        ///< In row-major order.
  std::vector<std::int64_t> extents{};  ///< Of those. A scalar has none.
  std::optional<Range> range{};  ///< By default -1 to 1, and for integers 1 to the most keys.
};

/// For `Shape::sparse`.
struct ListSizes {
  std::int64_t entries = 16, heads = 1;
  std::int64_t query_block = 128;
  /// Of a second list: of a second pool; or, unless a variant's mask would make them wrong, of
  /// whole blocks.
  std::int64_t extra_entries = 0;
  bool untidy = false;   ///< Some lists are short, and some entries are negative or past the end.
  bool lengths = false;  ///< Each list has one.
  bool mapped = false;   ///< Lists of blocks are left for `Kernel::map_blocks` to fill.
};

/// Options that the shape does not turn on are ignored.
struct Workload {
  Shape shape{};
  DType dtype = DType::bf16;
  std::vector<Lengths> sequences{};  ///< Dense: all the same.
  bool append = false;               ///< Paged: the last `q` keys of each sequence are new.
  bool by_slot = false;  ///< A `WriteKernel` stores those, if one can: see `writes_by_slot`.
  std::vector<Prefix> prefixes{};  ///< Paged: one for each sequence, or none.
  bool scheduled = false;          ///< Paged: it is launched with a schedule.
  Window window{.left = 127, .right = 0};
  float softcap = 30;
  std::int64_t rope_dim = 0;  ///< 0: as much of the head as there are pairs for.
  bool rope_in_fp32 = true;
  bool scale_tensors = false;  ///< FP8 scales differ by sequence and head.
  Layout layout = Layout::contiguous;
  DType index_dtype = DType::int32;
  std::uint64_t seed = 0;
  int num_splits = 0;
  bool batch_invariant = false;
  bool lse = true;
  bool out_in_fp16 = false;  ///< Under FP8 queries.
  std::int64_t padding = 0;  ///< Unless dense: rows of q past the last sequence.
  bool zero_padding = false;
  /// Paged: the table is part of a larger one, with `table_rows` and `table_starts`. Varlen: unused
  /// keys follow each sequence's, with `cache_lens`.
  bool indirect = false;
  DType sink_dtype = DType::fp32;
  bool latent = false;   ///< v is the first columns of k.
  bool split_q = false;  ///< The columns past `v_head_dim` are in `q_tail`.
  ListSizes lists{};
  std::vector<GivenValue> values{};
  std::shared_ptr<const VariantMeaning> meaning{};

  /// Such a kernel rotates nothing, and knows no sequences.
  bool writes_by_slot() const {
    return by_slot && append && shape.rope == Rope::none && !scale_tensors;
  }
};

/// Normal random values, with pages in a random order. Outputs hold NaN, as does every slot that no
/// query sees; table entries that no query sees are out of range. Throws `invalid_argument` for a
/// value that does not suit the variant.
Call make_call(const Workload& workload);

}  // namespace kiln::reference
