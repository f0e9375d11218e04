// What Debian's static libraries take from a glibc later than 2.28.
#include <sys/random.h>

#include <cstddef>
#include <cstdint>
#include <cstdlib>

struct HeapStatistics {
  std::size_t counts[10];
};

// NOLINTBEGIN: the names are glibc's.
extern "C" {

/// Zero is always true to say: it means that there may be other threads.
char __libc_single_threaded = 0;

/// LLVM reads it only for reports of its own timers.
HeapStatistics mallinfo2() { return {}; }

std::uint32_t arc4random() {
  std::uint32_t word = 0;
  if (getentropy(&word, sizeof(word)) != 0) std::abort();
  return word;
}
}
// NOLINTEND
