// The drivers that have CUDA's interface, as a `Connection` needs them.
#pragma once

#include "lib/targets/connection.h"
#include "lib/targets/cuda/driver.h"

namespace kiln::cuda {

/// The file that the loader gives for libcuda.so.1. Throws if there is none, or it is Iluvatar's.
std::string locate_nvidia_driver();

/// The newest CUDA that it supports, such as 12040 for 12.4; 0 if there is none. Starts nothing.
int nvidia_driver_version();

bool started(const std::string& library);

/// Their context on a GPU is the calling thread's, if that is on it; otherwise the GPU's primary
/// one, which is what the CUDA runtime uses.
Gpus& start(Maker maker, const std::string& library);

}  // namespace kiln::cuda
