// The emulated driver's types, with the numbers and layouts of cuda.h. They are not taken from
// Kiln's own declarations, so that a mistake in those shows.
#pragma once

#include <array>
#include <cstdint>

namespace kiln::emulator::cuda {

enum Status : int {
  success = 0,
  invalid_value = 1,
  out_of_memory = 2,
  invalid_image = 200,
  invalid_context = 201,
  not_found = 500,
  illegal_address = 700,
  not_supported = 801,  ///< For what a GPU would do, and the emulator cannot.
  stream_capture_unsupported = 900,
  invalid_cluster_size = 912,
};

enum FunctionAttribute : int {
  max_dynamic_shared_size_bytes = 8,
  non_portable_cluster_size_allowed = 14,
};

struct Queue;  ///< A stream.

struct LaunchAttribute {
  enum Id : int { cluster_dimension = 4, programmatic_stream_serialization = 6 };

  int id;
  alignas(8) std::array<unsigned, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  Queue* stream = nullptr;
  const LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};

}  // namespace kiln::emulator::cuda
