// Attention on Hopper: persistent and warp-specialised. One warpgroup loads, and the others
// compute.
#pragma once

#include "common/padding.h"
#include "common/previous_kernel.h"
#include "kernels/hopper/consumer.h"
#include "kernels/hopper/loader.h"
#include "kernels/hopper/wide.h"

namespace kiln::device {

template <class Config>
struct HopperAttention {
  using Arguments = hopper::Arguments;
  using Memory = hopper::Shared<Config>;

  // The block's 64K registers, shared so that no side spills.
  static constexpr int loader_registers = [] {
    if (Memory::wide) return Memory::out_columns > 512 ? 80 : 96;
    if (Memory::route == hopper::Route::tma && Config::Keys::listed) return 56;
    if (Memory::route == hopper::Route::convert) return 88;
    if (Memory::route == hopper::Route::tma && !Config::Keys::irregular) {
      return Memory::groups == 3 ? 32 : 40;
    }
    if (Memory::groups == 3) return 56;
    return Memory::route == hopper::Route::gather && Config::v_head_dim > 128 && !Memory::transposes
               ? 56
               : 72;
  }();
  static constexpr int consumer_registers =
      Memory::wide ? 240 : (512 - loader_registers) / Memory::groups / 8 * 8;
  /// Of the warpgroup that leads a wide tile. Each of the three starts with 168.
  static constexpr int leader_registers = 3 * 168 - loader_registers - consumer_registers;

  static_assert(Config::rows == 64 || Config::rows == 128 || Config::rows == 192);
  static_assert(Config::threads == (Memory::groups + 1) * hopper::warpgroup);
  static_assert(Config::keys * sizeof(typename Config::Q) % 32 == 0);
  static_assert(sizeof(Memory) <= Config::shared_bytes);

  template <class Previous = EndedKernel>
  KILN_FN static void run(const Arguments& p, GridIndex block, void* memory,
                          Previous previous = {}) {
    Memory& shared = *static_cast<Memory*>(memory);
    if (thread_index() == 0) shared.init(u32(block.x));
    if (Memory::route == hopper::Route::tma && thread_index() == lanes) {
      hopper::prefetch_map(p.q_map);
      hopper::prefetch_map(p.k_map);
      hopper::prefetch_map(p.v_map);
    }
    sync_block();

    const int warp = hopper::uniform(warp_index());
    if (warp < 4) {
      hopper::give_up_registers<loader_registers>();
      return hopper::Loader<Config, Previous>(p, shared, warp, previous).run();
    }
    if constexpr (!Memory::wide) hopper::claim_registers<consumer_registers>();
    previous.await();
    if constexpr (!Config::Topology::uniform) {
      zero_padding<Config>(p, block, warp - 4, 4 * Memory::groups);
    }
    if constexpr (Memory::wide) {
      hopper::WideConsumer<Config> consumer(p, shared, warp - 4);
      if (warp < 8) {
        if constexpr (leader_registers > 168) hopper::claim_registers<leader_registers>();
        consumer.template run<true>();
      } else {
        hopper::claim_registers<consumer_registers>();
        consumer.template run<false>();
      }
    } else {
      hopper::Consumer<Config>(p, shared, warp - 4).run();
    }
  }
};

}  // namespace kiln::device
