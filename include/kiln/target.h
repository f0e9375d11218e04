// The seam between Kiln and a kind of chip. The built-in targets use it as a program's own would.
// Every method here may be called from many threads at once, and reports failure as a kiln::Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kiln/grid.h"
#include "kiln/tensor.h"

namespace kiln {

struct Header {
  std::string path;  ///< As `#include "..."` spells it.
  std::string text;
};

struct Source {
  std::string entry;  ///< The `extern "C"` function that it defines.
  std::string text;
  std::vector<Header> headers;  ///< All that it includes.
};

/// As far as the compiler reports them.
struct Resources {
  int registers = 0;
  int spill_bytes = 0;
  int shared_bytes = 0;
};

struct Binary {
  std::string code;
  Resources resources{};
  std::string log{};
};

class KILN_API Compiler {
 public:
  virtual ~Compiler() = default;

  /// Everything but the source and the version that changes the code. Part of the cache key.
  virtual std::vector<std::string> options() const = 0;

  /// The compiler's name and version: the other part of the key. Throws `unavailable` if none that
  /// fits is installed; Kiln then takes any version's entry from the cache.
  virtual std::string version() = 0;

  /// If `version` is slow: a quick text that changes whenever the version may have. The cache
  /// remembers the version under it, so no other compiler may give the same text.
  virtual std::string fingerprint() { return {}; }

  /// Where the compiler was found, for people.
  virtual std::string location() { return {}; }

  virtual Binary compile(const Source& source) = 0;
};

struct LaunchGeometry {
  Dim3 grid;
  int threads;
  int shared_bytes;
  int cluster = 1;  ///< Blocks along x that run together. At most `TargetInfo::max_cluster`.
};

/// A loaded binary.
class KILN_API Module {
 public:
  virtual ~Module() = default;

  /// `arguments` is the entry's one parameter. Must not allocate or wait for the device.
  virtual void launch(const LaunchGeometry& geometry, const void* arguments,
                      Stream stream) const = 0;
};

/// A device, with the driver's context on it. Kiln memoises kernels for each object.
class KILN_API Context {
 public:
  virtual ~Context() = default;

  virtual Device device() const = 0;
  virtual std::string model() const = 0;
  /// Multiprocessors, or CPU threads. Must not change.
  virtual int processors() const = 0;

  /// Throws `driver` if the device refuses the code.
  virtual std::shared_ptr<Module> load(const std::string& entry, const Binary& binary) = 0;

  /// Aligned to 256 bytes.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// Between the host and this device, either way. Follows the stream's work, and returns when
  /// done.
  virtual void copy(void* to, const void* from, std::size_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;
  /// Whether the stream's work is being recorded into a graph, and so cannot be waited for.
  virtual bool capturing(Stream /*stream*/) { return false; }
};

enum class MatrixUnit : std::uint8_t {
  none,
  fp16,                ///< The prelude defines `Matrix<fp16>`.
  warp,                ///< The prelude defines `Matrix<fp16>` and `Matrix<bf16>`.
  warpgroup,           ///< Those, and wgmma with FP8, and the TMA and PDL that come with it.
  hopper = warpgroup,  ///< An older spelling.
};

struct TargetInfo {
  std::string name;
  DeviceKind device_kind = DeviceKind::cpu;
  int lanes = 1;          ///< Of a warp. 1 selects the CPU kernel.
  int shared_memory = 0;  ///< The most bytes that a block may have.
  MatrixUnit matrix_unit = MatrixUnit::none;
  GridLimits grid = GridLimits::cuda();
  /// The vendor's headers, which each source includes first.
  std::vector<std::string> prelude{};
  /// Headers that Kiln does not hold itself.
  std::vector<Header> headers{};
  /// A warp has the registers for 32 rows of queries, and not just 16, at head dims up to 128.
  bool tall_tiles = false;
  int max_cluster = 1;  ///< The most blocks in a thread block cluster.
  /// Its `Matrix` loads int8 and FP4 as they are stored, as it does FP8.
  bool loads_codes = false;
  /// Its `Matrix` has a form for 8 rows of queries.
  bool short_tiles = false;
};

class KILN_API Target {
 public:
  virtual ~Target() = default;

  virtual const TargetInfo& info() const = 0;
  virtual Compiler& compiler() = 0;

  /// The context on device `index`, or else on the calling thread's current device: the same object
  /// each time. Throws `unavailable`, with the reason, if that device is not of this target.
  virtual std::shared_ptr<Context> context(std::optional<int> index) = 0;
};

}  // namespace kiln
