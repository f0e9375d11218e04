// What an emulated kernel asks of the test program, which exports these functions.
#pragma once

#pragma GCC visibility push(default)
namespace kiln::emulator {

/// What a lane shows to the others of its warp.
using Offer = unsigned long long;

/// Runs `body(closure)` as `threads` fibers, with shared memory full of NaN.
void run_block(int threads, int lanes, void* shared, int shared_bytes, void (*body)(void*),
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

/// Fails the test unless `address` is a multiple of `bytes`.
void require_aligned(const void* address, int bytes);

/// Fails the test, with this message, unless `holds`.
void require(bool holds, const char* message);

}  // namespace kiln::emulator
#pragma GCC visibility pop
