// Between the kernels that were selected and their binaries. On the CPU, prefill, decode and merge
// share one, unless their knobs differ.
#pragma once

#include <algorithm>
#include <array>

#include "lib/launch/kernel.h"
#include "lib/runtime/binaries.h"

namespace kiln {

inline auto has_binary_of(const KernelSpec& spec) {
  return [&spec](const KernelSpec* other) {
    return other->name == spec.name && other->constants == spec.constants;
  };
}

/// Each binary once.
inline std::vector<const KernelSpec*> distinct(std::span<const Selection> selections) {
  std::vector<const KernelSpec*> specs;
  for (const auto& [prefill, decode, merge, append] : selections) {
    for (const KernelSpec* spec : {&prefill, &decode, &merge, &append}) {
      if (!spec->name.empty() && std::ranges::none_of(specs, has_binary_of(*spec))) {
        specs.push_back(spec);
      }
    }
  }
  return specs;
}

inline std::vector<const KernelSpec*> distinct(const Selection& kernels) {
  return distinct(std::span(&kernels, 1));
}

/// `binaries` are those of `distinct(kernel.kernels)`, in its order.
inline void attach(Kernel::Impl& kernel, std::span<const Fetched> binaries) {
  const Selection& kernels = kernel.kernels;
  const std::vector<const KernelSpec*> specs = distinct(kernels);
  const auto stage_of = [&](const KernelSpec& spec) -> Stage {
    if (spec.name.empty()) return {};
    const auto index = std::ranges::find_if(specs, has_binary_of(spec)) - specs.begin();
    return {spec, kernel.site.target->info().grid, binaries[index].module};
  };
  kernel.prefill = stage_of(kernels.prefill);
  kernel.decode = stage_of(kernels.decode);
  kernel.merge = stage_of(kernels.merge);
  kernel.append = stage_of(kernels.append);
  for (const Fetched& binary : binaries) kernel.binaries.push_back(binary.info);
}

}  // namespace kiln
