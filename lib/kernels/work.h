// The grids of the kernels that take their rows and keys from templates/schedule/work.h.
#pragma once

#include "lib/kernels/host.h"

namespace kiln {

/// As `KernelHost::bind`.
void bind_work_queue(const KernelSpec& spec, const Launch& launch, Command& command);

/// Has the first blocks of a command zero the padding, if any is to be. For the first stage of
/// attention in a launch.
void share_padding(device::Params& params, const Command& command);

}  // namespace kiln
