#pragma once

#include <memory>
#include <optional>
#include <span>

#include "kiln/target.h"
#include "lib/targets/cuda/driver.h"
#include "lib/targets/cuda/tile_counters.h"

namespace kiln::cuda {

struct TensorMapAxis {
  std::uint64_t extent;
  std::int64_t stride;  ///< In elements.
  std::uint32_t box;
};

/// One context of the driver's. There is one such object for each, shared by all runtimes.
class CudaContext final : public Context, public std::enable_shared_from_this<CudaContext> {
 public:
  CudaContext(const Driver& driver, Handle handle, unsigned long long id);

  Device device() const override { return {DeviceKind::cuda, index_}; }
  std::string model() const override;
  int processors() const override { return processors_; }
  std::shared_ptr<Module> load(const std::string& entry, const Binary& binary) override;
  std::shared_ptr<void> allocate(std::size_t bytes) override;
  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override;
  void synchronize(Stream stream) override;
  bool capturing(Stream stream) override;

  // For the Hopper kernel.

  /// Axes go from the innermost, whose stride is 1. Boxes land in the 128-byte swizzle.
  void encode(device::hopper::TensorMap& map, const void* data, int element_bytes,
              std::span<const TensorMapAxis> axes) const;
  TileCounters::Counter* tile_counter(Stream stream);

 private:
  class Current;
  class CudaModule;

  /// False once the program has destroyed the context, and with it all that it held.
  bool alive() const;
  void create_tile_counters();

  const Driver& driver_;
  Handle handle_;
  unsigned long long id_;
  int index_ = 0, processors_ = 0;
  int architecture_ = 0;  ///< As `Driver::architecture`.
  std::unique_ptr<TileCounters> counters_;
};

}  // namespace kiln::cuda
