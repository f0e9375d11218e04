// Between the kernels that were selected and their binaries. On the CPU, prefill, decode and merge
// share one, unless their knobs differ.
#pragma once

#include <algorithm>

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
  for (const Selection& kernels : selections) {
    for (const KernelSpec& spec : kernels) {
      if (!spec.runs_in && std::ranges::none_of(specs, has_binary_of(spec))) specs.push_back(&spec);
    }
  }
  return specs;
}

inline std::vector<const KernelSpec*> distinct(const Selection& kernels) {
  return distinct(std::span(&kernels, 1));
}

/// `binaries` are those of `distinct(kernels)`, in its order.
inline void attach(Kernel::Impl& kernel, const Selection& kernels,
                   std::span<const Fetched> binaries) {
  const std::vector<const KernelSpec*> specs = distinct(kernels);
  kernel.kernels = kernels;
  std::ranges::sort(kernel.kernels, {}, &KernelSpec::phase);
  for (const KernelSpec& spec : kernel.kernels) {
    const KernelSpec& owner = spec.runs_in ? *find_phase(kernels, *spec.runs_in) : spec;
    const auto index = std::ranges::find_if(specs, has_binary_of(owner)) - specs.begin();
    kernel.stages.emplace_back(owner, kernel.site.target->info().grid, binaries[index].module);
  }
  for (const Fetched& binary : binaries) kernel.binaries.push_back(binary.info);
}

}  // namespace kiln
