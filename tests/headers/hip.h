// Holds lib/targets/hip/driver.h against HIP's own header. The test adds a check for each function.
#pragma once

// Overloads would hide the types of the C functions.
#define __HIP_DISABLE_CPP_FUNCTIONS__
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>

#include <type_traits>

#include "lib/targets/hip/driver.h"

namespace kiln::hip {

/// Kiln passes an `int` for an enum, `void*` for a handle, and `Properties` for HIP's struct.
template <class Ours, class Theirs>
constexpr bool stands_for() {
  using Our = std::remove_cv_t<Ours>;
  using Their = std::remove_cv_t<Theirs>;
  if constexpr (std::is_pointer_v<Our> && std::is_pointer_v<Their>) {
    return stands_for<std::remove_pointer_t<Our>, std::remove_pointer_t<Their>>();
  } else if constexpr (std::is_enum_v<Their>) {
    return std::is_same_v<Our, int> && sizeof(Their) == sizeof(int);
  } else if constexpr (std::is_class_v<Their>) {
    return std::is_same_v<
        Our, std::conditional_t<std::is_same_v<Their, hipDeviceProp_t>, Properties, void>>;
  } else {
    return std::is_same_v<Our, Their>;
  }
}

template <class Ours, class Theirs>
constexpr bool declares = false;

template <class Result, class... Args, class TheirResult, class... TheirArgs>
  requires(sizeof...(Args) == sizeof...(TheirArgs))
constexpr bool declares<Result(Args...), TheirResult(TheirArgs...)> =
    stands_for<Result, TheirResult>() && (stands_for<Args, TheirArgs>() && ...);

#define KILN_FIELD(ours, theirs)                                                   \
  static_assert(offsetof(Properties, ours) == offsetof(hipDeviceProp_t, theirs) && \
                    sizeof(Properties::ours) == sizeof(hipDeviceProp_t::theirs),   \
                "wrong: " #theirs)

KILN_FIELD(name, name);
KILN_FIELD(shared_memory, sharedMemPerBlock);
KILN_FIELD(processors, multiProcessorCount);
KILN_FIELD(architecture, gcnArchName);
static_assert(sizeof(Properties) == sizeof(hipDeviceProp_t), "wrong: hipDeviceProp_t");
static_assert(alignof(Properties) == alignof(hipDeviceProp_t), "wrong: hipDeviceProp_t");

static_assert(copy_default == hipMemcpyDefault, "wrong: hipMemcpyDefault");
static_assert(BesideCapture::relaxed == hipStreamCaptureModeRelaxed);
static_assert(hipSuccess == 0 && hipStreamCaptureStatusNone == 0);

}  // namespace kiln::hip
