#pragma once

#include "base/shape_fields.h"
#include "lib/manifest/choices.h"
#include "lib/manifest/record.h"
#include "lib/prewarm/plan.h"
#include "tests/fuzz/fuzz.h"

namespace kiln::fuzz {

/// Reads a file as `kiln prewarm` does, then checks that a valid kernel's record gives it back.
inline void check_file(std::string_view bytes, const ShapeChoices& choices) {
  unless_refused(ErrorCode::invalid_argument, [&] {
    std::vector<KernelRequest> kernels;
    warm::add_combinations(warm::read_file(bytes, choices).kernels, choices, kernels);
    require(!kernels.empty(), "a file that is taken gives a kernel");
    const KernelRequest& last = kernels.back();
    if (has_shape(last)) normalize(last.shape, last.dtype);
    const auto again = unless_refused(ErrorCode::invalid_argument, [&] {
      return warm::without_repeats(warm::read_file(warm::record_line(last), {}).kernels);
    });
    require(again == std::vector{last}, "a record gives back its kernel");
    return describe(last);
  });
}

}  // namespace kiln::fuzz
