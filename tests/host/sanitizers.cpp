// What the sanitizers must be told of what they cannot see.
#include <unistd.h>

namespace {

const pid_t test_process = getpid();

}  // namespace

extern "C" {

/// A forked child has lost its parent's other threads, so all that their stacks held looks leaked.
[[gnu::visibility("default")]] int __lsan_is_turned_off() { return int(getpid() != test_process); }

/// An exception's references are counted inside libstdc++, which is not instrumented.
[[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "race:exception_ptr::_M_release";
}
}
