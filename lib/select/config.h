// What the tile policies build a kernel's `Config` from.
#pragma once

#include "common/types.h"
#include "lib/select/tilings.h"

namespace kiln {

using device::ceil_div;

KernelSpec from_template(std::string_view family, std::string_view header, std::string_view type);

/// What every kernel that walks a topology needs. Head counts are launch arguments, so shapes that
/// differ in nothing else share their binaries.
void add_layout(KernelSpec& spec, const Problem& problem);
void add_inputs(KernelSpec& spec, const Problem& problem);
void add_output(KernelSpec& spec, const Problem& problem);

/// All of those, with the mask and the score.
KernelSpec attention(const Request& request, std::string_view family, std::string_view header,
                     std::string_view type);

/// For the kernels that take their rows from a `WorkQueue`.
void add_work(KernelSpec& spec, std::string_view phase);

/// The query heads of a group, as a power of two up to `most`.
int group_rows(const Problem& problem, int most);

/// The blocks whose shared memory fits one processor, from 1 to `most`.
int resident_blocks(const KernelSpec& spec, const TargetInfo& target, int most);

}  // namespace kiln
