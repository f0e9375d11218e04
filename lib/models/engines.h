// The kernels that each engine's back end asks for, given a model's layers.
#pragma once

#include <span>

#include "lib/models/model.h"

namespace kiln::warm {

/// A cache's record, as the fields of `Shape` describe it.
struct KvFormat {
  std::string_view name;
  std::optional<DType> kv_dtype{}, scale_dtype{};
  std::int64_t scale_group = 0;
  bool latent_alone = false;  ///< Its tail is the part of a latent key that RoPE rotates.
};

/// With no name: the values as they are.
const KvFormat& kv_format_named(std::string_view name);

struct Engine {
  std::string_view name;
  /// With no dtype, target or page size. Throws for a model that the back end refuses.
  std::vector<KernelRequest> (*kernels)(std::span<const Attention> layers, const KvFormat& format,
                                        Doubts& doubts);
  std::int64_t page_size, cpu_page_size;  ///< Its defaults.
  bool lowers_fp32 = false;               ///< By default it serves fp32 weights in 16 bits.
  /// If it fits pages to the other layers of a model: those of one layer, on one of some ranks.
  std::int64_t (*fitted_page_size)(std::int64_t usual, const Shape& layer,
                                   std::span<const KernelRequest> model,
                                   std::int64_t ranks) = nullptr;
};

/// With no name: one that calls Kiln in the plainest way.
const Engine& engine_named(std::string_view name);

}  // namespace kiln::warm
