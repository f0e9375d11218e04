// Which sequences of a launch are decoded, and how their keys are spread over the chip: split-KV by
// sequence, or stream-K over the batch. Lengths stay on the device, so only extents count here.
#pragma once

#include "lib/kernels/host.h"

namespace kiln {

inline constexpr int max_splits = 128;

// The host knows the lengths of dense sequences, so there just one of these holds.
bool may_decode(const Launch& launch);
bool may_prefill(const Launch& launch);

// As in `KernelHost`, for the kernels that take their rows and keys from common/work.h.
void reserve_split_kv(const KernelSpec& spec, Sizing& sizing);
void plan_split_kv(const KernelSpec& spec, Launch& launch);
void bind_work_queue(const KernelSpec& spec, const Launch& launch, Command& command);

/// Has the first blocks of a command zero the padding, if any is to be. For the first stage of
/// attention in a launch.
void share_padding(device::Params& params, const Command& command);

}  // namespace kiln
