// Launches of listed keys: templates/schedule/lists.h and templates/kernels/block_map.h.
#pragma once

#include "lib/kernels/split_kv.h"

namespace kiln {

/// Describes the lists to the kernels, with one part for each. It does nothing for other keys.
void plan_lists(const KernelSpec& attention, Launch& launch);

/// Chooses the parts of each query's list, and returns the room for their results.
SplitRoom cut_lists(Launch& launch, bool cuts);
/// For any launch within the bounds.
SplitRoom most_list_room(const Sizing& sizing);

void bind_block_map(const Launch& launch, bool compacts, Command& command);

}  // namespace kiln
