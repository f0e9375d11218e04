// wgmma. A warp's share of a product is done only when the warp waits for it and nothing else can
// happen. Its operands in shared memory must stay as they are from its issue until then.
#pragma once

#include <deque>

#include "tests/emulator/hopper/shared_memory.h"

namespace kiln::emulator {

class TensorCores {
 public:
  TensorCores(Block& block, SharedMemory& shared)
      : block_(block), shared_(shared), warps_(block.warps()) {}

  void fence();
  void issue(const Wgmma& operands);
  void commit();
  void wait(int pending);

  /// For when no warp can go on: ends the wait of one. False if there is none to end.
  bool finish_a_wait();
  void require_finished() const;

 private:
  /// A matrix of 32 bytes in depth, as it was when the product was issued.
  struct Operand {
    std::vector<SharedMemory::Unit> units;
    std::vector<unsigned> addresses;  ///< Of each unit; none if they came from registers.
  };
  /// One warp's 16 rows.
  struct Product {
    Wgmma instruction;
    std::array<float*, 32> d{};
    Operand a{}, b{};
  };
  struct Warp {
    std::deque<Product> in_flight;
    std::array<int, 32> issued{};  ///< By each lane, since the block began.
    int finished = 0, awaited = 0;
    std::vector<int> group_ends;
    bool fenced = false;
    WaitQueue waiting;
  };

  void begin(Warp& warp, const Wgmma& operands);
  void read(Operand& operand, std::uint64_t descriptor, int first, int count, bool transposed);
  void converge(const Warp& warp);
  bool warpgroup_has_issued(int warp, int count) const;
  void finish(const Product& product);

  Block& block_;
  SharedMemory& shared_;
  std::vector<Warp> warps_;
};

}  // namespace kiln::emulator
