// Iluvatar's ivcore11, through CoreX, whose libraries have the names and interfaces of NVIDIA's.
#include "lib/targets/cuda/connect.h"
#include "lib/targets/vendor.h"

namespace kiln {

Vendor iluvatar_vendor(const RuntimeOptions& options) {
  const auto connection = std::make_shared<Connection>(
      Connection::Setup{
          .vendor = "Iluvatar",
          .device_kind = DeviceKind::cuda,
          .interface = "iluvatar-driver",
          .locate = [prefix = options.corex] { return locate_corex_driver(prefix).require(); },
          .started = cuda::started,
          .start = std::bind_front(cuda::start, cuda::Maker::iluvatar),
          .variables = {"CUDA_VISIBLE_DEVICES"},
          .remedy = "it takes the driver of Iluvatar's CoreX SDK; set KILN_COREX to its prefix"},
      options);
  const auto derive = [&options, connection](std::string_view name) -> std::shared_ptr<GpuTarget> {
    if (name != "iluvatar") return nullptr;
    return std::make_shared<GpuTarget>(
        TargetInfo{.name = "iluvatar",
                   .lanes = 64,
                   .shared_memory = 128 << 10,
                   .matrix_unit = MatrixUnit::none,
                   .prelude = {"vendor/iluvatar/vendor.h"}},
        // With no architecture among its options, the compiler gives code that the driver loads.
        WorkerCompiler::Setup{
            .compiler = "corex",
            .locate = [prefix = options.corex] { return locate_corex_compiler(prefix); },
            .options = {"-std=c++20"},
            .worker = options.worker,
            .timeout = options.compile_timeout},
        connection);
  };
  return {connection, {"iluvatar"}, derive};
}

}  // namespace kiln
