// A multiprocessor: a block's threads, and the units that work beside them.
#include "tests/emulator/device/calls.h"

#include <optional>

#include "tests/emulator/async_copies.h"
#include "tests/emulator/hopper/registers.h"
#include "tests/emulator/hopper/tensor_cores.h"
#include "tests/emulator/hopper/tma.h"
#include "tests/emulator/named_barriers.h"

namespace kiln::emulator {
namespace {

struct HopperUnits {
  HopperUnits(Block& block, const KernelAttributes& kernel, void* memory)
      : shared(block, memory, kernel.shared_bytes),
        mbarriers(block, shared),
        tensor_cores(block, shared),
        registers(block, kernel.blocks_per_processor) {}

  SharedMemory shared;
  Mbarriers mbarriers;
  TensorCores tensor_cores;
  RegisterPool registers;
};

struct Multiprocessor {
  Block& block;
  AsyncCopies& copies;
  const KernelAttributes& kernel;
  void* shared;
  NamedBarriers barriers{block};
  std::optional<HopperUnits> units{};  ///< Once the kernel has used one.

  /// What is asynchronous happens only when no warp can go on, and then as little of it as will do.
  /// Products come after loads, so that a loader gets as far as it can while they are in flight.
  void run() {
    do {
      while (block.run_a_warp()) {
        if (units) units->shared.publish();
      }
    } while (units && (units->mbarriers.land_awaited() || units->tensor_cores.finish_a_wait() ||
                       units->mbarriers.resume_polling()));
    block.require_ended();
    copies.require_landed();
    if (!units) return;
    units->mbarriers.require_landed();
    units->tensor_cores.require_finished();
  }
};

thread_local Multiprocessor* sm = nullptr;

HopperUnits& hopper() {
  return sm->units ? *sm->units : sm->units.emplace(sm->block, sm->kernel, sm->shared);
}

}  // namespace

void run_block(const KernelAttributes& kernel, void* shared, bool backwards, void (*body)(void*),
               void* closure) {
  thread_local Block block;
  thread_local AsyncCopies copies(block);
  copies.clear();
  std::memset(shared, 0xff, kernel.shared_bytes);
  block.start(kernel, backwards, body, closure);
  Multiprocessor own{block, copies, kernel, shared};
  sm = &own;
  try {
    own.run();
  } catch (const Block::Stopped&) {  // NOLINT(bugprone-empty-catch): the test has failed already.
  }
  sm = nullptr;
}

int thread_index() { return sm->block.thread(); }
void sync_block() { sm->barriers.sync(0, sm->block.threads()); }
const Offer* exchange(Offer mine) { return sm->block.exchange(mine); }

void copy_async(void* to, const void* from, int bytes) {
  require_aligned(to, bytes);
  require_aligned(from, bytes);
  sm->copies.start(to, from, bytes);
}

void commit_copies() { sm->copies.commit(); }
void await_copies(int pending) { sm->copies.await(pending); }

void require_aligned(const void* address, int bytes) {
  if (reinterpret_cast<std::uintptr_t>(address) % bytes == 0) return;
  sm->block.fault("{} is not aligned to {} bytes", address, bytes);
}

void require(bool holds, const char* message) {
  if (!holds) sm->block.fault("{}", message);
}

unsigned shared_address(const void* pointer) { return hopper().shared.address(pointer); }

void bar_sync(int id, int threads) {
  sm->block.sync_warp();
  sm->barriers.sync(id, threads);
}

/// The second meeting keeps the first lane from arriving again before the last has once.
void bar_arrive(int id, int threads) {
  sm->block.sync_warp();
  sm->barriers.arrive(id, threads);
  sm->block.sync_warp();
}

void setmaxnreg_dec(int registers) { hopper().registers.decrease(registers); }
void setmaxnreg_inc(int registers) { hopper().registers.increase(registers); }

void mbarrier_init(void* barrier, int arrivals) { hopper().mbarriers.init(barrier, arrivals); }

void mbarrier_arrive(void* barrier, unsigned expect_tx) {
  hopper().mbarriers.arrive(barrier, expect_tx);
}

void mbarrier_wait(void* barrier, unsigned parity, const char* caller) {
  hopper().mbarriers.wait(barrier, parity, caller);
}

bool mbarrier_test_wait(void* barrier, unsigned parity, const char* caller) {
  return hopper().mbarriers.test(barrier, parity, caller);
}

void cp_async_mbarrier_arrive_noinc(void* barrier) {
  hopper().mbarriers.defer(barrier,
                           [barrier, thread = thread_index(), count = sm->copies.started()] {
                             sm->copies.land(thread, count);
                             mbarrier_arrive(barrier);
                           });
}

void cp_async_bulk_tensor(void* to, const void* map, void* barrier, const int* coordinates,
                          int rank) {
  start_tma_load(sm->block, hopper().shared, hopper().mbarriers, to, map, barrier,
                 {coordinates, std::size_t(rank)});
}

void fence_proxy_async() { hopper().shared.fence(); }

void wgmma_fence() { hopper().tensor_cores.fence(); }
void wgmma_mma_async(const Wgmma& operands) { hopper().tensor_cores.issue(operands); }
void wgmma_commit_group() { hopper().tensor_cores.commit(); }
void wgmma_wait_group(int pending) { hopper().tensor_cores.wait(pending); }

}  // namespace kiln::emulator
