// The kernels that each engine's back end asks for, given a model's layers.
#pragma once

#include <span>

#include "lib/models/model.h"

namespace kiln::warm {

struct Engine {
  std::string_view name;
  /// With no dtype, target or page size. Throws for a model that the back end refuses.
  std::vector<KernelRequest> (*kernels)(std::span<const Attention> layers, Doubts& doubts);
  std::int64_t page_size, cpu_page_size;  ///< Its defaults.
  bool lowers_fp32 = false;               ///< By default it serves fp32 weights in 16 bits.
};

/// With no name: one that calls Kiln in the plainest way.
const Engine& engine_named(std::string_view name);

}  // namespace kiln::warm
