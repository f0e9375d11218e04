// AMD's architectures, through hiprtc and the HIP runtime.
#include <fnmatch.h>

#include "base/text.h"
#include "lib/targets/hip/context.h"
#include "lib/targets/vendor.h"

namespace kiln {
namespace {

struct AmdUnit {
  const char* instructions;
  const char* layout;
};

constexpr AmdUnit mfma{"vendor/amd/mfma.h", "vendor/amd/cdna_matrix.h"};
constexpr AmdUnit wmma{"vendor/amd/wmma.h", "vendor/amd/rdna_matrix.h"};

struct AmdFamily {
  const char* names;  ///< As a shell's pattern.
  int lanes;
  MatrixUnit matrix_unit = MatrixUnit::none;
  AmdUnit headers{};
  int shared_kib = 64;
};

// The first that matches counts.
constexpr auto amd_families = std::to_array<AmdFamily>({
    {"gfx908", 64, MatrixUnit::fp16, mfma},             // CDNA 1, whose bf16 has other shapes
    {"gfx90a", 64, MatrixUnit::warp, mfma},             // CDNA 2
    {"gfx90[02469c]", 64},                              // Vega
    {"gfx950", 64, MatrixUnit::warp, mfma, 160},        // CDNA 4
    {"gfx9[45][0-9a-f]", 64, MatrixUnit::warp, mfma},   // CDNA 3, and the kin of CDNA 4
    {"gfx11[05][0-9a-f]", 32, MatrixUnit::warp, wmma},  // RDNA 3 and 3.5
    {"gfx120[0-9a-f]", 32, MatrixUnit::warp, wmma},     // RDNA 4
    // RDNA 1 and 2 have no matrix unit. That of gfx1170, gfx1250 and later has other instructions.
    {"gfx1[0-9][0-9][0-9a-f]", 32},
});

std::optional<TargetInfo> amd_info(const std::string& name) {
  if (!is_identifier(name)) return std::nullopt;  // A pattern would stop at a null character.
  for (const AmdFamily& family : amd_families) {
    if (fnmatch(family.names, name.c_str(), 0) != 0) continue;
    TargetInfo info{.name = name,
                    .lanes = family.lanes,
                    .shared_memory = family.shared_kib << 10,
                    .matrix_unit = family.matrix_unit,
                    .grid = GridLimits::hip(),
                    .prelude = {"vendor/amd/vendor.h"}};
    if (family.matrix_unit != MatrixUnit::none) {
      info.prelude.insert(info.prelude.end(), {family.headers.instructions, family.headers.layout});
    }
    return info;
  }
  return std::nullopt;
}

WorkerCompiler::Setup hiprtc_for(const std::string& architecture, const RuntimeOptions& options) {
  return {.compiler = "hiprtc",
          .locate = [chosen = options.hiprtc] { return locate_hiprtc(chosen); },
          .options = {"--offload-arch=" + architecture, "-std=c++20", "-O3",
                      // The templates use nothing of HIP's header, which takes a quarter of a
                      // second to parse.
                      "--hiprtc-no-builtin-header",
                      // A loop that may end early is otherwise unrolled only up to 8 steps,
                      // whatever its pragma says, and its arrays then lie in scratch memory.
                      "-mllvm", "-unroll-max-upperbound=16"},
          .worker = options.worker,
          .timeout = options.compile_timeout,
          .may_lack_target = true};
}

}  // namespace

Vendor amd_vendor(const RuntimeOptions& options) {
  const auto connection = std::make_shared<Connection>(
      Connection::Setup{
          .vendor = "AMD",
          .device_kind = DeviceKind::hip,
          .interface = "amd-driver",
          .locate = [] { return locate_hip_runtime().require(); },
          .started = hip::started,
          .start = hip::start,
          .variables = {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES",
                        "GPU_DEVICE_ORDINAL", "HSA_OVERRIDE_GFX_VERSION"},
          .remedy = "it takes the amdgpu driver and ROCm 6 or later (`apt install "
                    "rocm-hip-runtime` from AMD's repository); set ROCM_PATH if that is elsewhere"},
      options);
  return {connection,
          {"gfx90a", "gfx942", "gfx1100", "gfx1201"},
          [&options, connection](std::string_view name) -> std::shared_ptr<GpuTarget> {
            const std::optional<TargetInfo> info = amd_info(std::string(name));
            if (!info) return nullptr;
            return std::make_shared<GpuTarget>(*info, hiprtc_for(info->name, options), connection);
          }};
}

}  // namespace kiln
