// `setmaxnreg`: warps hand registers to one another through the block's pool.
#pragma once

#include <algorithm>

#include "tests/emulator/block.h"

namespace kiln::emulator {

/// Counts the registers of one thread of each warp.
class RegisterPool {
 public:
  /// A block starts with the most that its launch bounds allow, all of them dealt out.
  RegisterPool(Block& block, int blocks_per_processor)
      : block_(block),
        owned_(block.warps(),
               std::min(65536 / (block.threads() * blocks_per_processor) / 8 * 8, 256)) {}

  void decrease(int registers) { set(registers, "dec", registers <= owned_[block_.warp()]); }
  void increase(int registers) { set(registers, "inc", registers >= owned_[block_.warp()]); }

 private:
  void set(int registers, const char* action, bool right_way) {
    int& owned = owned_[block_.warp()];
    if (registers < 24 || registers > 256 || registers % 8 != 0) {
      block_.fault("setmaxnreg takes a multiple of 8 from 24 to 256, not {}", registers);
    }
    if (!right_way) block_.fault("setmaxnreg.{} from {} to {}", action, owned, registers);
    block_.sync_warp();
    while (registers - owned > free_) {
      block_.wait(waiting_, [&] {
        return fmt::format("{} more registers, with {} in the pool", registers - owned, free_);
      });
    }
    free_ -= registers - std::exchange(owned, registers);
    block_.wake(waiting_);
  }

  Block& block_;
  std::vector<int> owned_;
  int free_ = 0;
  WaitQueue waiting_;
};

}  // namespace kiln::emulator
