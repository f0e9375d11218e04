#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "kiln/shape.h"
#include "kiln/target.h"

namespace kiln {

/// Keys further than this from a query's position are hidden. Inclusive; -1 is unlimited.
struct Window {
  std::int64_t left = -1;
  std::int64_t right = -1;

  bool operator==(const Window&) const = default;
};

/// What a stored FP8 value is multiplied by: a number, or fp32 values that broadcast to `[B, Hkv]`.
struct Scale {
  float value = 1;
  Tensor tensor{};
};

/// Scratch memory on the kernel's device. Its content never matters, but launches that may overlap
/// must not share it.
struct Workspace {
  void* data = nullptr;
  std::size_t size = 0;
};

/// The results that get zeros in the rows of no sequence, such as those past the last offset of
/// `cu_seqlens_q`. Otherwise such rows are left alone.
struct ZeroPadding {
  bool out = false;
  bool lse = false;
};

/// The plan of one step of a server, for all the layers that have its lengths and block table.
/// `Kernel::schedule` makes it. It owns nothing.
struct Schedule {
  Workspace memory{};
  std::array<std::int64_t, 24> made_for{};  ///< Kiln's own record of the call.

  explicit operator bool() const { return memory.data != nullptr; }
};

/// One call. docs/semantics.md defines what is computed. Rows must have a stride of 1; other
/// strides are free. Index tensors are int32 or int64, and are read on the device. What is written
/// overlaps nothing, but that `out` may be `q`, and a row of `v` may lie within its row of `k`.
struct Arguments {
  Tensor q{};
  Tensor k{};    ///< Paged: the pool, an output too if `k_new` is given.
  Tensor v{};    ///< Likewise.
  Tensor out{};  ///< Output: shaped like q, with `v_head_dim`. Under FP8 queries, bf16 or fp16.
  Tensor lse{};  ///< Optional output: fp32, shaped like `out` without its last axis.

  Tensor cu_seqlens_q{};  ///< `[B + 1]`. Paged: optional, for one query in each sequence.
  Tensor cu_seqlens_k{};  ///< `[B + 1]`, for varlen.
  Tensor block_table{};   ///< `[B, W]`, for paged.
  Tensor cache_lens{};    ///< `[B]`. Paged: the tokens in the pages before the call. Varlen:
                          ///< optional, the most keys of each sequence that are used.
  Tensor k_new{};         ///< `[Tq, Hkv, D]`, of q's type. Optional, for paged: appended first.
  Tensor v_new{};

  std::optional<float> scale{};  ///< 1 / sqrt(head_dim) if not given.
  Window window{};               ///< With `Mask::window`.
  float softcap = 0;             ///< Above 0, with `Shape::softcap`.
  Tensor alibi_slopes{};         ///< fp32 `[H]` or `[B, H]`, with `Shape::alibi`.
  Tensor sinks{};                ///< fp32, fp16 or bf16 `[H]`, with `Shape::sinks`.
  Tensor rope_cos{};             ///< `[positions, rot / 2]`, fp32 or q's type, with `Shape::rope`.
  Tensor rope_sin{};
  Scale q_scale{};
  Scale k_scale{};
  Scale v_scale{};
  std::vector<VariantValue> variant{};  ///< One for each parameter of `Shape::variant`.

  /// The most parts into which a query's keys are cut. 0 fills the chip.
  int num_splits = 0;
  /// A sequence's bits do not depend on what else is in the batch.
  bool batch_invariant = false;
  /// Needed by paged kernels and by RoPE: see `Kernel::workspace_size`. Others work with none, but
  /// then cannot spread the keys of a few queries over the chip.
  Workspace workspace{};
  ZeroPadding zero_padding{};  ///< With `cu_seqlens_q`.
  Schedule schedule{};         ///< Optional, for paged.

  // Optional, for paged: each `[B]`. They let a step use an engine's own table, with no gather.
  Tensor table_rows{};    ///< Each sequence's row of `block_table`. One outside it has no keys.
  Tensor table_starts{};  ///< The column at which its pages start. Likewise.
  /// With `Shape::out_dtype`: what the result is divided by. A tensor has one element.
  Scale out_scale{};

  /// Optional: the columns of the queries from `v_head_dim` on, which `q` then lacks.
  Tensor q_tail{};

  // With `Shape::scale_dtype`: the axes of k, with a column for each group or each value of the
  // tail. k and v then hold only the quantised columns.
  Tensor k_group_scales{}, v_group_scales{};
  Tensor k_tail{}, v_tail{};

  /// With `Shape::sparse`; int32. The axes of q without the last two, then `[K]` or `[heads, K]`;
  /// for blocks, `[B or 1, heads, blocks of queries, K]`. `heads` is 1, or from Hkv to H.
  Tensor key_indices{};
  Tensor index_lens{};  ///< Optional; int32, without the last axis: the entries that count.
  /// Optional: a second list, likewise. With slots it names those of `extra_k`. With blocks it has
  /// those that need no variant's mask.
  Tensor extra_indices{}, extra_lens{};
  /// A second pool, in the format of k but with pages of any size. Its first columns are its
  /// values.
  Tensor extra_k{}, extra_k_group_scales{}, extra_k_tail{};
  std::int64_t query_block = 0;  ///< With `Sparse::blocks`: the queries that share a list.
  /// An optional output, with `Sparse::slots` and queries that are not FP8: each row's greatest
  /// logit, without its sink. Like `lse`.
  Tensor max_logits{};
};

/// The shape that these arguments call for, not yet normalised. It lacks what they cannot tell: a
/// causal mask, interleaved RoPE, and the variant. Throws unless q, k and v suit the topology.
KILN_API Shape shape_for(Topology topology, const Arguments& arguments);

/// Upper bounds on the launches that one workspace must serve.
struct LaunchBounds {
  std::int64_t batch = 0;
  std::int64_t q_tokens = 0;   ///< In all sequences together.
  std::int64_t kv_tokens = 0;  ///< Likewise. Matters only for dense and varlen with RoPE.
  int num_splits = 0;
  bool batch_invariant = false;
};

struct BinaryInfo {
  std::string kernel;  ///< Such as "hopper_prefill".
  std::string key;
  bool compiled = false;  ///< For this `Kernel`; otherwise it came from the cache.
  Resources resources{};
};

/// Every binary that the launches of one shape can need, loaded on one device. Immutable: copies
/// share it, any threads and streams may launch it at once, and it may outlive its `Runtime`.
class KILN_API Kernel {
 public:
  class Impl;
  explicit Kernel(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  /// Checks the arguments, then queues the work; if it throws for an argument, nothing was queued.
  /// Never compiles, locks, allocates on a GPU or waits for one, so a CUDA graph can capture it.
  void launch(const Arguments& arguments, Stream stream = nullptr) const;

  /// Bytes that are enough for every launch within the bounds, whatever its lengths.
  std::size_t workspace_size(const LaunchBounds& bounds) const;
  /// Bytes that these arguments need. Checks them as `launch` does; `workspace` is ignored.
  std::size_t workspace_size_for(const Arguments& arguments) const;
  /// Launches and returns 0, unless the workspace is smaller than that. It then queues nothing, and
  /// returns those bytes. For a caller that allocates on demand, it saves one check of the
  /// arguments.
  [[nodiscard]] std::size_t try_launch(const Arguments& arguments, Stream stream = nullptr) const;

  /// Queues the planning of a paged step into `memory`, on the device. Launches that are given the
  /// result skip their own planning, and read the pages that sequences share once. It takes their
  /// arguments, needs no `out` or `workspace`, and reads no query, key or value. As safe to capture
  /// as a launch. To refill a schedule, call this again with its memory; if the arguments hold a
  /// schedule, it must fit them.
  Schedule schedule(const Arguments& arguments, Workspace memory, Stream stream = nullptr) const;
  /// Bytes of `memory` that are enough for every step within the bounds.
  std::size_t schedule_size(const LaunchBounds& bounds) const;

  /// For `Sparse::blocks`, with a variant that has a mask. Fills both lists of `arguments` and
  /// their lengths, on the device, with the blocks of keys that the masks leave. They then serve
  /// every launch with the same lengths and masks. Lists must have a row for each sequence, and
  /// room for every block. Reads no q, k or v, and needs no `out`.
  void map_blocks(const Arguments& arguments, Stream stream = nullptr) const;

  const Shape& shape() const;  ///< Normalised.
  DType dtype() const;
  const TargetInfo& target() const;
  const std::vector<BinaryInfo>& binaries() const;
  /// Throws `unavailable` for a kernel of a target that this machine lacks, as `launch` does.
  const std::shared_ptr<Context>& context() const;

 private:
  std::shared_ptr<const Impl> impl_;
};

/// Row t of `k` and `v` goes to page `slots[t] / page_size`, at `slots[t] % page_size`. A slot
/// outside the pool is skipped, and so are the rows past the last slot. No two slots are the same.
struct WriteArguments {
  Tensor k{}, v{};              ///< `[T, Hkv, D]`.
  Tensor k_cache{}, v_cache{};  ///< Outputs: `[pages, page_size, Hkv, D]`.
  Tensor slots{};               ///< Up to `[T]`.
  /// For an FP8 cache: 16-bit rows are divided by these, and saturate. A tensor is `[Hkv]` or
  /// `[1]`.
  Scale k_scale{}, v_scale{};
  /// Outputs, as in `Arguments`. Each group's scale comes from its greatest magnitude.
  Tensor k_group_scales{}, v_group_scales{};
  Tensor k_tail{}, v_tail{};
};

/// The shape that these arguments call for. Throws unless they have the right counts of axes.
KILN_API Shape shape_for(const WriteArguments& arguments);

/// Stores keys and values by slot, for an engine that does that apart from attention. As safe to
/// share and to capture as a `Kernel`.
class KILN_API WriteKernel {
 public:
  class Impl;
  explicit WriteKernel(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  void launch(const WriteArguments& arguments, Stream stream = nullptr) const;

 private:
  std::shared_ptr<const Impl> impl_;
};

/// `out = x / scale` in FP8, to the nearest value, and clamped to its range.
struct QuantizeArguments {
  Tensor x{};    ///< `[B, S, H, D]` or `[T, H, D]`, where D is a multiple of 8.
  Tensor out{};  ///< Output: fp8, shaped like x.
  /// As attention takes it: `[Hkv]`, where `Hkv` divides `H`, or `[B, Hkv]` if x has four axes.
  Scale scale{};
  /// First multiplies each row by an orthogonal Hadamard matrix. Done to both q and k, that leaves
  /// their products as they were, and spreads outlying channels so that they round better.
  bool hadamard = false;
};

/// Makes the inputs of native FP8 attention. As safe to share and to capture as a `Kernel`.
class KILN_API QuantizeKernel {
 public:
  class Impl;
  explicit QuantizeKernel(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  void launch(const QuantizeArguments& arguments, Stream stream = nullptr) const;

 private:
  std::shared_ptr<const Impl> impl_;
};

/// Results `[..., H, D]` of the same queries over disjoint keys, with their fp32 LSEs `[..., H]`.
/// `out` and `lse` may be the same tensors as either side's.
struct MergeArguments {
  Tensor out_a{}, lse_a{};
  Tensor out_b{}, lse_b{};
  Tensor out{};
  Tensor lse{};  ///< Optional.
};

/// Joins two results. As safe to share as a `Kernel`.
class KILN_API MergeKernel {
 public:
  class Impl;
  explicit MergeKernel(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  void launch(const MergeArguments& arguments, Stream stream = nullptr) const;

 private:
  std::shared_ptr<const Impl> impl_;
};

}  // namespace kiln
