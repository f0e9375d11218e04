// TMA's tiled loads. The destination is spoilt as one is issued, and the source read as it lands.
#pragma once

#include <span>

#include "tests/emulator/hopper/mbarriers.h"

namespace kiln::emulator {

void start_tma_load(Block& block, SharedMemory& shared, Mbarriers& barriers, void* to,
                    const void* tensor_map, void* barrier, std::span<const int> coordinates);

}  // namespace kiln::emulator
