// What an emulated kernel asks of the test program, which exports these functions. One that is
// misused faults, as a deadlock does: the test fails, and the block ends.
#pragma once

#pragma GCC visibility push(default)
namespace kiln::emulator {

/// What a lane shows to the others of its warp.
using Offer = unsigned long long;

/// What a driver reads from a binary. An entry `name` exports it as `name_attributes`.
struct KernelAttributes {
  int threads, lanes, blocks_per_processor, shared_bytes, argument_bytes;
};

/// Runs `body(closure)` as fibers, with shared memory full of NaN. Of the warps that can go on, the
/// first does, or the last if `backwards`.
void run_block(const KernelAttributes& kernel, void* shared, bool backwards, void (*body)(void*),
               void* closure);

int thread_index();
void sync_block();

/// Waits for the whole warp, and returns each lane's offer. They last until the lane's next call.
/// The first lane goes on first, and alone until it next waits.
const Offer* exchange(Offer mine);

// As the vendor's functions of the same names. A copy lands as late as it may, and until then its
// destination holds NaN.
void copy_async(void* to, const void* from, int bytes);
void commit_copies();
void await_copies(int pending);

/// Faults unless `address` is a multiple of `bytes`.
void require_aligned(const void* address, int bytes);

/// Faults, with this message, unless `holds`.
void require(bool holds, const char* message);

// ---- Hopper's instructions, by their names in the PTX ISA

unsigned shared_address(const void* pointer);

void bar_sync(int id, int threads);
void bar_arrive(int id, int threads);

void setmaxnreg_dec(int registers);
void setmaxnreg_inc(int registers);

void mbarrier_init(void* barrier, int arrivals);
void mbarrier_arrive(void* barrier, unsigned expect_tx = 0);
/// `caller` names the place in the report of a deadlock.
void mbarrier_wait(void* barrier, unsigned parity, const char* caller);
bool mbarrier_test_wait(void* barrier, unsigned parity, const char* caller);
void cp_async_mbarrier_arrive_noinc(void* barrier);

/// A tiled TMA load.
void cp_async_bulk_tensor(void* to, const void* map, void* barrier, const int* coordinates,
                          int rank);
void fence_proxy_async();

/// One thread's operands of a `wgmma.mma_async`.
struct Wgmma {
  enum Type : unsigned char { f16, bf16, e4m3 };

  Type type;
  int n;
  float* d;
  const unsigned* a_registers;  ///< Four, or null for `a_descriptor`.
  unsigned long long a_descriptor, b_descriptor;
  bool scale_d, transpose_b;
};

void wgmma_fence();
void wgmma_mma_async(const Wgmma& operands);
void wgmma_commit_group();
void wgmma_wait_group(int pending);

}  // namespace kiln::emulator
#pragma GCC visibility pop
