#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lib/kernels/spec.h"

namespace kiln {

/// What a caller forces, as `KernelOptions` spells it: nothing, "tile", or "tile:keys=64:stages=3".
class Choice {
 public:
  /// Throws if the text is not of that form.
  explicit Choice(std::string_view text);

  /// Empty if any will do.
  std::string_view kernel() const { return kernel_; }

  /// Declares a knob of `spec`, and returns its value: the caller's, or else `usual`.
  int knob(KernelSpec& spec, std::string_view name, int usual,
           std::initializer_list<int> choices) const;

  /// Throws if the caller set a knob that `spec` lacks, or to a value that it does not offer.
  void check(const KernelSpec& spec) const;

 private:
  std::string kernel_;
  std::vector<Knob> settings_;
};

}  // namespace kiln
