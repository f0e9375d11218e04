#pragma once

#include <optional>

#include "kiln/kernel.h"
#include "python/src/bound_variant.h"

namespace kiln::python {

/// What the keywords of a call say.
struct Options {
  Arguments arguments{};
  std::optional<bool> causal{};
  std::optional<Rope> rope_style{};
  BoundVariant variant{};
  std::optional<DType> kv_dtype{};
  std::optional<std::int64_t> index_block;
  nb::handle out{}, lse{};  ///< Not yet bound.
  Tensor schedule{};        ///< The memory of `arguments.schedule`.
  bool return_lse = false;
  bool any_page_size = false;
};

/// From a name, or a framework's dtype.
std::optional<DType> read_kv_dtype(nb::handle name);

/// Fills `options`, and binds the tensors among them to `call`. None stands for the default.
void read_options(const nb::dict& keywords, Options& options, Call& call, bool fills_lists);

}  // namespace kiln::python
