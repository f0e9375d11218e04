// What the emulated driver puts in the opaque bytes of a CUtensorMap, for the emulated TMA.
#pragma once

#include <array>
#include <cstdint>

namespace kiln::emulator {

struct TiledMap {
  static constexpr std::uint32_t encoded = 0x746d6170;

  std::uint32_t mark = encoded;
  std::uint8_t rank = 0, element_bytes = 0;
  bool swizzled = false;  ///< In spans of 128 bytes.
  const std::uint8_t* data = nullptr;
  // From the innermost axis. Those past the rank have one element.
  std::array<std::uint64_t, 5> extents{1, 1, 1, 1, 1};
  std::array<std::uint64_t, 5> strides{};  ///< In bytes.
  std::array<std::uint32_t, 5> box{1, 1, 1, 1, 1};
};

static_assert(sizeof(TiledMap) <= 128);

}  // namespace kiln::emulator
