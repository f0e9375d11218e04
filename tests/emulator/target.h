// Runs the GPU templates on the host. It uses nothing of Kiln's but the public target seam.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "kiln/runtime.h"
#include "kiln/target.h"

namespace kiln::emulator {

/// Whose matrix instructions a target has, if it has a matrix unit.
enum class Family : std::uint8_t { nvidia, cdna, rdna3, rdna4 };

/// A GPU with the name, lanes, shared memory, matrix unit and grid limits of `info`. `cpu` compiles
/// for it and lends it threads.
std::shared_ptr<Target> make_target(TargetInfo info, std::shared_ptr<Target> cpu,
                                    Family family = Family::nvidia);

/// Loads hopper/driver.cpp, which is this process's CUDA driver from then on. Gives `dlopen`'s
/// handle.
void* load_hopper_driver();

/// Kiln's own sm_90 target and CUDA context, on that driver, with kernels compiled for the host.
/// `runtime` must not have looked for a GPU yet.
std::shared_ptr<Target> make_hopper_target(const std::string& name, const GridLimits& grid,
                                           const Runtime& runtime);

}  // namespace kiln::emulator
