#pragma once

#include <string>
#include <vector>

#include "kiln/variant.h"
#include "python/src/call.h"

namespace kiln::python {

/// What a `kiln.Variant` compiles to. None gives none.
Variant read_variant(nb::handle object);

/// Likewise, with its tensors bound to a launch.
class BoundVariant {
 public:
  /// Neither this nor `values` may change or move while `call` lasts.
  void bind(nb::handle object, std::vector<VariantValue>& values, Call& call);

  Variant compiled{};

 private:
  std::vector<std::string> labels_;  ///< The tensors' names, for errors.
};

}  // namespace kiln::python
