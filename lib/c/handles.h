// What lies behind the opaque pointers.
#pragma once

#include <future>
#include <memory>

#include "kiln/buffer.h"
#include "kiln/c_api.h"
#include "kiln/runtime.h"

struct kiln_runtime {
  kiln::Runtime& runtime;
  std::unique_ptr<kiln::Runtime> owned;  ///< Null for the default one.
};

struct kiln_variant {
  kiln::Variant variant;
};

struct kiln_kernel {
  kiln::Kernel kernel;
};

struct kiln_future {
  std::shared_future<kiln::Kernel> kernel;
};

struct kiln_merge_kernel {
  kiln::MergeKernel kernel;
};

struct kiln_quantize_kernel {
  kiln::QuantizeKernel kernel;
};

struct kiln_write_kernel {
  kiln::WriteKernel kernel;
};

struct kiln_buffer {
  std::shared_ptr<kiln::Context> context;
  kiln::Buffer memory;
};
