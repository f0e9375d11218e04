#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "kiln/kernel.h"

namespace kiln::reference {

/// Where one sequence lies, once its lengths are clamped.
struct Sequence {
  std::int64_t index, q_start, q_len, kv_start, kv_len;

  std::int64_t position(std::int64_t token) const { return token + kv_len - q_len; }
};

/// Keys [begin, end).
struct Keys {
  std::int64_t begin, end;
};

class Call;

/// What the texts of a variant come to, with a call's values. Safe to use from many threads.
class VariantMeaning {
 public:
  virtual ~VariantMeaning() = default;

  /// By `first_key` and `last_key`. They may lie outside the sequence.
  virtual Keys bounds(const Call& call, const Sequence& sequence, std::int64_t token) const = 0;
  /// Applies `score` and `mask` to a query's scores, from `first_key` on. -inf hides a key.
  virtual void rescore(const Call& call, const Sequence& sequence, std::int64_t token,
                       std::int64_t head, std::int64_t first_key,
                       std::span<double> scores) const = 0;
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
  std::shared_ptr<const VariantMeaning> meaning{};  ///< If null, the variant changes nothing.
  bool scheduled = false;                           ///< A `Trial` gives it a schedule.
  bool mapped = false;   ///< A `Trial` fills its lists of blocks, which then hide nothing more.
  bool by_slot = false;  ///< A `Trial` stores its new rows with a `WriteKernel`.

 private:
  std::vector<Block> blocks_;
};

}  // namespace kiln::reference
