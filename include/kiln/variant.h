// Attention of your own: a line or two of C++ that Kiln compiles into its kernels.
// docs/variants.md gives the names and functions that the text can use.
#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "kiln/tensor.h"

namespace kiln {

/// A name that the text can use. Each launch gives its value.
struct VariantParameter {
  std::string name;
  DType dtype = DType::fp32;  ///< Of a scalar: boolean, int32, int64 or fp32.
  /// A letter for each axis of a tensor; none for a scalar. An axis `*` has any extent. One of `b`,
  /// `h`, `q` and `k` must span the sequences, query heads, queries or keys, or have an extent
  /// of 1.
  std::string axes{};

  auto operator<=>(const VariantParameter&) const = default;
};

/// Each text is an expression, or statements that return one. Any may be empty, but not all.
struct VariantSource {
  std::string score{};  ///< The new score of a pair, after the scale, softcap and ALiBi.
  std::string mask{};   ///< Whether the query sees the key.
  /// The query sees no key outside these, both inclusive. Hiding keys this way saves their work.
  std::string first_key{}, last_key{};
  std::vector<VariantParameter> parameters{};

  auto operator<=>(const VariantSource&) const = default;
};

/// A checked `VariantSource`, or none. Equal sources share one copy, which lasts as long as the
/// process, so this is as cheap as a pointer to copy and to compare.
class KILN_API Variant {
 public:
  static constexpr int max_scalars = 8, max_tensors = 8;
  static constexpr std::size_t max_text_bytes = 16 << 10;

  constexpr Variant() = default;
  /// Throws for a bad name or parameter. A mistake in the C++ shows in `get_kernel`.
  explicit Variant(VariantSource source);

  /// A tensor "attn_mask" with the last `rank` axes of `[B, H, Sq, Sk]`. A boolean one is true
  /// where a key is seen, and any other is added to the scores.
  static Variant tensor_mask(DType dtype, int rank = Tensor::max_rank);
  static Variant from_json(std::string_view json);

  explicit operator bool() const { return interned_ != nullptr; }
  bool operator==(const Variant&) const = default;

  bool has_mask() const { return !source().mask.empty(); }

  /// With the parameters in the order of their names. For none, these three are empty.
  const VariantSource& source() const;
  const std::string& json() const;  ///< As a manifest holds it.
  const std::string& id() const;    ///< A digest of that, in hexadecimal.

 private:
  struct Interned;
  const Interned& interned() const;

  const Interned* interned_ = nullptr;
};

struct VariantValue {
  std::string name;
  std::variant<std::int64_t, double, Tensor> value;
};

}  // namespace kiln
