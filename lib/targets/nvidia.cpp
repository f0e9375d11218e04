// NVIDIA's architectures, through NVRTC and the CUDA driver.
#include "base/text.h"
#include "lib/compile/locate_nvrtc.h"
#include "lib/targets/cuda/connect.h"
#include "lib/targets/vendor.h"

namespace kiln {
namespace {

struct Architecture {
  int number;
  int shared_kib;  ///< The most that one block may have.
  NvrtcRange nvrtc;
};

constexpr NvrtcRange cuda_12_alone{.last_major = 12};

constexpr auto architectures = std::to_array<Architecture>({
    {50, 48, cuda_12_alone},
    {52, 48, cuda_12_alone},
    {53, 48, cuda_12_alone},
    {60, 48, cuda_12_alone},
    {61, 48, cuda_12_alone},
    {62, 48, cuda_12_alone},
    {70, 96, cuda_12_alone},
    {72, 96, cuda_12_alone},
    {75, 64, {}},
    {80, 163, {}},
    {86, 99, {}},
    {87, 163, {}},
    {88, 99, {{13, 0}}},
    {89, 99, {}},
    {90, 227, {}},
    {100, 227, {{12, 8}}},
    {101, 227, {{12, 8}, 12}},  // CUDA 13 calls it sm_110.
    {103, 227, {{12, 9}}},
    {107, 227, {{13, 4}}},
    {110, 227, {{13, 0}}},
    {120, 99, {{12, 8}}},
    {121, 99, {{12, 9}}},
});

std::optional<Architecture> architecture_named(std::string_view name) {
  for (const Architecture& known : architectures) {
    if (name == fmt::format("sm_{}", known.number)) return known;
  }
  // A chip to come, from Blackwell's generation on, has at least what the least of those have.
  const int number = number_after(name, "sm_");
  if (number < 100 || number >= 200 || name != fmt::format("sm_{}", number)) return std::nullopt;
  return Architecture{number, 99, {.first = {13, 0}, .certain = false}};
}

MatrixUnit matrix_unit_of(const Architecture& architecture) {
  if (architecture.number < 75) return MatrixUnit::none;  // Volta's has other shapes.
  if (architecture.number < 80) return MatrixUnit::fp16;
  return architecture.number == 90 ? MatrixUnit::warpgroup : MatrixUnit::warp;
}

TargetInfo nvidia_info(const Architecture& architecture) {
  TargetInfo info{.name = fmt::format("sm_{}", architecture.number),
                  .lanes = 32,
                  .shared_memory = architecture.shared_kib << 10,
                  .matrix_unit = matrix_unit_of(architecture),
                  .prelude = {"vendor/nvidia/vendor.h"},
                  // They spill on Blackwell.
                  .tall_tiles = architecture.number < 100,
                  .max_cluster = architecture.number >= 90 ? 8 : 1,
                  .loads_codes = true,
                  .short_tiles = true};
  if (info.matrix_unit != MatrixUnit::none) {
    info.prelude.insert(info.prelude.end(), {"vendor/nvidia/mma_sync.h", "vendor/nvidia/matrix.h"});
  }
  return info;
}

std::vector<std::string> nvrtc_options(const Architecture& architecture) {
  // wgmma exists only in the "a" variant, whose code runs on no later chip.
  const bool specific = matrix_unit_of(architecture) == MatrixUnit::warpgroup;
  return {fmt::format("-arch=sm_{}{}", architecture.number, specific ? "a" : ""), "-std=c++20",
          "-default-device"};
}

class NvidiaTarget final : public GpuTarget {
 public:
  NvidiaTarget(const Architecture& architecture, const RuntimeOptions& options,
               std::shared_ptr<Connection> connection)
      : GpuTarget(nvidia_info(architecture),
                  {.compiler = "nvrtc",
                   .locate = [this, chosen = options.nvrtc] { return choose_nvrtc(chosen); },
                   .options = nvrtc_options(architecture),
                   .worker = options.worker,
                   .timeout = options.compile_timeout,
                   .may_lack_target = !architecture.nvrtc.certain},
                  std::move(connection)),
        range_(architecture.nvrtc) {}

  std::string misfit(std::string_view toolchain) const override {
    const std::string why = driver_misfit(number_after(toolchain, "nvrtc "), driver_release());
    return why.empty() || chip() == nullptr ? "" : fmt::format("{} {}", toolchain, why);
  }

 private:
  static std::optional<CudaRelease> driver_release() {
    const int version = cuda::nvidia_driver_version();
    if (version == 0) return std::nullopt;
    return CudaRelease{version / 1000, version % 1000 / 10};
  }

  /// One that suits this machine's driver, even for a GPU that is hidden or elsewhere, since a
  /// fleet tends to have one driver. Only for such a GPU will another do.
  Located choose_nvrtc(const std::filesystem::path& chosen) const {
    const std::optional<CudaRelease> driver = driver_release();
    Located found = locate_nvrtc(chosen, {info().name, range_, driver});
    const bool settled = !found.library.empty() && range_.certain;
    if (settled || !driver || chip() != nullptr) return found;
    return locate_nvrtc(chosen, {info().name, range_});
  }

  NvrtcRange range_;
};

}  // namespace

Vendor nvidia_vendor(const RuntimeOptions& options) {
  const auto connection = std::make_shared<Connection>(
      Connection::Setup{.vendor = "NVIDIA",
                        .device_kind = DeviceKind::cuda,
                        .interface = "nvidia-driver",
                        .locate = cuda::locate_nvidia_driver,
                        .started = cuda::started,
                        .start = std::bind_front(cuda::start, cuda::Maker::nvidia),
                        .variables = {"CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"},
                        .remedy = "it takes a driver for CUDA 12 or later"},
      options);
  return {connection,
          {"sm_75", "sm_80", "sm_86", "sm_87", "sm_89", "sm_90", "sm_100", "sm_103", "sm_120",
           "sm_121"},
          [&options, connection](std::string_view name) -> std::shared_ptr<GpuTarget> {
            const std::optional<Architecture> architecture = architecture_named(name);
            if (!architecture) return nullptr;
            return std::make_shared<NvidiaTarget>(*architecture, options, connection);
          }};
}

}  // namespace kiln
