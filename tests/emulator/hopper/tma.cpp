#include "tests/emulator/hopper/tma.h"

#include <algorithm>

#include "tests/emulator/hopper/tensor_map.h"

namespace kiln::emulator {
namespace {

/// A box lies densely in shared memory, innermost axis first, before the swizzle.
struct TiledLoad {
  using Unit = SharedMemory::Unit;

  TiledMap map;
  std::array<std::int64_t, 5> corner;
  unsigned to;

  unsigned row_bytes() const { return map.box[0] * map.element_bytes; }
  unsigned rows() const { return map.box[1] * map.box[2] * map.box[3] * map.box[4]; }
  unsigned bytes() const { return rows() * row_bytes(); }
  unsigned address(unsigned byte) const {
    return map.swizzled ? swizzle_128(to + byte) : to + byte;
  }

  /// Where a row of the box has its column 0. Null if it lies outside the tensor.
  const std::uint8_t* source(unsigned row) const {
    std::uint64_t offset = 0;
    for (int axis = 1; axis < 5; row /= map.box[axis++]) {
      const std::uint64_t index = corner[axis] + row % map.box[axis];
      if (index >= map.extents[axis]) return nullptr;
      offset += index * map.strides[axis];
    }
    return map.data + offset;
  }

  void land(SharedMemory& shared) const {
    const auto end = std::int64_t(map.extents[0] * map.element_bytes);
    for (unsigned row = 0; row < rows(); ++row) {
      const std::uint8_t* from = source(row);
      for (unsigned byte = 0; byte < row_bytes(); byte += sizeof(Unit)) {
        const std::int64_t at = corner[0] * map.element_bytes + byte;
        Unit unit{};
        if (from != nullptr && at >= 0 && at < end) {
          std::memcpy(&unit, from + at, std::min<std::size_t>(sizeof(Unit), end - at));
        }
        shared.end_load(address(row * row_bytes() + byte), unit);
      }
    }
  }
};

}  // namespace

void start_tma_load(Block& block, SharedMemory& shared, Mbarriers& barriers, void* to,
                    const void* tensor_map, void* barrier, std::span<const int> coordinates) {
  TiledLoad load{{}, {}, shared.address(to)};
  std::memcpy(&load.map, tensor_map, sizeof(TiledMap));
  if (load.map.mark != TiledMap::encoded) block.fault("the tensor map was never encoded");
  if (std::uintptr_t(tensor_map) % 64 != 0)
    block.fault("the tensor map is not aligned to 64 bytes");
  if (coordinates.size() != load.map.rank) {
    block.fault("{} coordinates for a tensor map of rank {}", coordinates.size(), load.map.rank);
  }
  std::ranges::copy(coordinates, load.corner.begin());
  if (load.to % 128 != 0) block.fault("TMA's destination is not aligned to 128 bytes");
  if (load.corner[0] * load.map.element_bytes % 16 != 0) {
    block.fault("TMA's box starts at column {}, which is not aligned to 16 bytes", load.corner[0]);
  }

  for (unsigned byte = 0; byte < load.bytes(); byte += sizeof(TiledLoad::Unit)) {
    shared.begin_load(load.address(byte));
  }
  barriers.defer(barrier, [load, barrier, &shared, &barriers] {
    load.land(shared);
    barriers.complete_bytes(barrier, load.bytes());
  });
}

}  // namespace kiln::emulator
