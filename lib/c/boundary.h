// What every C function does at its edge: it checks pointers, and lets no exception out.
#pragma once

#include <stdexcept>
#include <type_traits>

#include "base/fail.h"
#include "kiln/c_api.h"

namespace kiln::c {

/// Carries a callback's wish to stop out through the C++ API.
struct Cancelled : std::runtime_error {
  using runtime_error::runtime_error;
};

/// Makes the exception in flight this thread's last error.
[[gnu::cold]] kiln_status record_failure() noexcept;

/// Runs `body`, which returns nothing or a status.
template <class Body>
kiln_status guard(Body body) noexcept try {
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return KILN_OK;
  } else {
    return body();
  }
} catch (...) {
  return record_failure();
}

template <class T>
T& deref(const char* name, T* pointer) {
  if (pointer == nullptr) reject("{} is null", name);
  return *pointer;
}

/// A result, zeroed so that a failure leaves nothing stale in it. Take it before all else.
template <class T>
T& result(const char* name, T* pointer) {
  if (pointer == nullptr) reject("{} is null; give the address that is to hold the result", name);
  return *pointer = T{};
}

}  // namespace kiln::c
