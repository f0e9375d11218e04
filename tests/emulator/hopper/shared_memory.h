// Shared memory as TMA and wgmma see it: through the async proxy, in units of 16 bytes.
#pragma once

#include <cstring>

#include "tests/emulator/block.h"

namespace kiln::emulator {

/// Bits 7 to 9 of an address permute the units of its 128 bytes.
constexpr unsigned swizzle_128(unsigned address) { return address ^ (address >> 3 & 0x70); }

class SharedMemory {
 public:
  using Unit = std::array<std::uint8_t, 16>;
  /// The address of a block's first byte. The system keeps what lies before it.
  static constexpr unsigned base = 1024;

  SharedMemory(Block& block, void* memory, int bytes)
      : block_(block),
        memory_(static_cast<std::uint8_t*>(memory)),
        bytes_(bytes),
        published_(bytes, 0xff),
        loading_(bytes / sizeof(Unit)) {}

  unsigned address(const void* pointer) const {
    const auto offset = std::uintptr_t(pointer) - std::uintptr_t(memory_);
    if (offset >= bytes_) block_.fault("{} is not in shared memory", pointer);
    return base + offset;
  }

  /// `fence.proxy.async`. Which thread wrote what is not known, so any fence serves for all.
  void fence() { fenced_ = true; }

  /// Carries out the fences so far. To do so once in a warp's turn spares a copy for each lane.
  void publish() {
    if (std::exchange(fenced_, false)) std::memcpy(published_.data(), memory_, bytes_);
  }

  /// Leaves NaN until `end_load`.
  void begin_load(unsigned address) {
    const unsigned at = offset(address, "TMA");
    if (loading_[at / sizeof(Unit)] != 0) {
      block_.fault("two TMA loads in flight write byte {} of shared memory", at);
    }
    loading_[at / sizeof(Unit)] = 1;
    std::memset(memory_ + at, 0xff, sizeof(Unit));
  }

  void end_load(unsigned address, const Unit& unit) {
    const unsigned at = address - base;
    loading_[at / sizeof(Unit)] = 0;
    std::memcpy(memory_ + at, &unit, sizeof(Unit));
    std::memcpy(&published_[at], &unit, sizeof(Unit));
  }

  /// For wgmma, as it is issued.
  Unit read(unsigned address) const {
    const unsigned at = offset(address, "wgmma");
    if (loading_[at / sizeof(Unit)] != 0) {
      block_.fault("wgmma reads byte {} of shared memory before its TMA load is waited for", at);
    }
    Unit unit;
    std::memcpy(&unit, &published_[at], sizeof(Unit));
    if (!holds(address, unit)) {
      block_.fault("wgmma reads byte {} of shared memory, written since any fence.proxy.async", at);
    }
    return unit;
  }

  bool holds(unsigned address, const Unit& unit) const {
    return std::memcmp(memory_ + (address - base), &unit, sizeof(Unit)) == 0;
  }

 private:
  unsigned offset(unsigned address, const char* who) const {
    if (address < base || address - base + sizeof(Unit) > bytes_) {
      block_.fault("{} reaches byte {} of {} of shared memory", who, int(address - base), bytes_);
    }
    return address - base;
  }

  Block& block_;
  std::uint8_t* memory_;
  std::size_t bytes_;
  std::vector<std::uint8_t> published_;  ///< What the async proxy has been shown.
  std::vector<std::uint8_t> loading_;    ///< For each unit, whether TMA is about to write it.
  bool fenced_ = false;
};

}  // namespace kiln::emulator
