#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "kiln/kernel.h"

namespace kiln::reference {

/// Calls `visit(tensor)` for each tensor of `a`, given or not.
template <class Visit>
void for_each_tensor(Arguments& a, Visit visit) {
  for (Tensor* tensor :
       {&a.q, &a.k, &a.v, &a.out, &a.lse, &a.cu_seqlens_q, &a.cu_seqlens_k, &a.block_table,
        &a.cache_lens, &a.k_new, &a.v_new, &a.alibi_slopes, &a.sinks, &a.rope_cos, &a.rope_sin,
        &a.q_scale.tensor, &a.k_scale.tensor, &a.v_scale.tensor}) {
    visit(*tensor);
  }
  for (VariantValue& given : a.variant) {
    if (auto* tensor = std::get_if<Tensor>(&given.value)) visit(*tensor);
  }
}

/// Where one sequence lies, once its lengths are clamped.
struct Sequence {
  std::int64_t index, q_start, q_len, kv_start, kv_len;
};

/// One query and one key.
struct Pair {
  Sequence sequence;
  std::int64_t head, token, position, key;
};

/// The arguments of one launch in host memory, which it owns.
class Call {
 public:
  using Block = std::vector<std::byte>;

  Call(const Shape& given, DType q_dtype) : shape(normalize(given, q_dtype)), dtype(q_dtype) {}
  /// Copies the memory too.
  Call(const Call& other);
  Call(Call&&) = default;
  Call& operator=(const Call&) = delete;
  Call& operator=(Call&&) = default;
  ~Call() = default;

  /// A row-major tensor with every bit set: NaN, or -1.
  Tensor allocate(DType of, std::span<const std::int64_t> extents);
  Tensor allocate(DType of, std::initializer_list<std::int64_t> extents) {
    return allocate(of, std::span(extents.begin(), extents.size()));
  }

  std::span<Block> blocks() { return blocks_; }
  std::span<const Block> blocks() const { return blocks_; }

  /// The index of the block that holds it; the number of blocks, if none does.
  std::size_t block_of(const Tensor& tensor) const;

  /// The same arguments, in copies of the blocks that start at `starts`.
  Arguments moved_to(std::span<void* const> starts, Device device) const;

  Shape shape;
  DType dtype;
  Arguments arguments{};
  /// What the shape's variant makes of a score: -inf, to hide the key.
  std::function<double(const Pair&, double)> variant{};

 private:
  std::vector<Block> blocks_;
};

}  // namespace kiln::reference
