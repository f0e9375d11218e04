#include "tests/emulator/target.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <utility>

#include "kiln/error.h"
#include "tests/borrowed_target.h"

namespace kiln::emulator {
namespace {

/// Refuses what a GPU's driver would.
class LimitedModule final : public Module {
 public:
  LimitedModule(const TargetInfo& info, std::shared_ptr<Module> host)
      : limits_(info.grid), shared_memory_(info.shared_memory), host_(std::move(host)) {}

  void launch(const LaunchGeometry& geometry, const void* arguments, Stream stream) const override {
    for (int axis = 0; axis < 3; ++axis) {
      const std::int64_t blocks = geometry.grid[axis];
      require(blocks >= 1 && blocks <= limits_.blocks[axis], "blocks on an axis", blocks);
    }
    const std::int64_t threads = geometry.grid[0] * geometry.threads;
    require(threads <= limits_.threads, "threads on x", threads);
    require(geometry.threads <= 1024, "threads in a block", geometry.threads);
    require(geometry.shared_bytes <= shared_memory_, "bytes of shared memory",
            geometry.shared_bytes);
    host_->launch(geometry, arguments, stream);
  }

 private:
  static void require(bool allowed, const char* what, std::int64_t count) {
    if (allowed) return;
    throw Error(ErrorCode::driver, "the emulator refuses " + std::to_string(count) + " " + what);
  }

  GridLimits limits_;
  int shared_memory_;
  std::shared_ptr<Module> host_;
};

class EmulatedContext final : public Context {
 public:
  EmulatedContext(TargetInfo info, std::shared_ptr<Context> host)
      : info_(std::move(info)), host_(std::move(host)) {}

  Device device() const override { return host_->device(); }
  std::string model() const override { return info_.name; }
  /// Enough that decodes are split.
  int processors() const override { return 8; }

  std::shared_ptr<Module> load(const std::string& entry, const Binary& binary) override {
    return std::make_shared<LimitedModule>(info_, host_->load(entry, binary));
  }
  std::shared_ptr<void> allocate(std::size_t bytes) override { return host_->allocate(bytes); }
  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    host_->copy(to, from, bytes, stream);
  }
  void synchronize(Stream stream) override { host_->synchronize(stream); }

 private:
  TargetInfo info_;
  std::shared_ptr<Context> host_;
};

/// The emulator's instructions, and then the layout that the real chip uses.
std::vector<std::string> matrix_headers(Family family) {
  if (family == Family::nvidia) return {"emulator/mma_sync.h", "vendor/nvidia/matrix.h"};
  if (family == Family::cdna) return {"emulator/mfma.h", "vendor/amd/cdna_matrix.h"};
  return {"emulator/wmma.h", "vendor/amd/rdna_matrix.h"};
}

/// What a real vendor's headers learn from their compiler.
std::string chip_header(const TargetInfo& info, Family family) {
  std::string constants = "lanes = " + std::to_string(info.lanes);
  if (family == Family::rdna3) constants += ", rdna_generation = 3";
  if (family == Family::rdna4) constants += ", rdna_generation = 4";
  return "namespace kiln::device { constexpr int " + constants + "; }";
}

std::filesystem::path beside_program(const char* path) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / path;
}

/// Offers the files of a folder under `prefix`, where they hide any of Kiln's with the same path.
void add_headers(TargetInfo& info, const std::filesystem::path& folder, const std::string& prefix) {
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    if (file.is_directory()) continue;
    std::ifstream text(file.path());
    info.headers.push_back(
        {prefix + file.path().filename().string(), {std::istreambuf_iterator<char>(text), {}}});
  }
}

TargetInfo with_vendor(TargetInfo info, Family family) {
  info.headers.push_back({"emulator/chip.h", chip_header(info, family)});
  add_headers(info, beside_program(KILN_EMULATOR_HEADERS), "emulator/");
  add_headers(info, beside_program(KILN_EMULATOR_HEADERS) / "hopper", "kernels/hopper/");
  info.prelude = {"emulator/chip.h", "emulator/vendor.h"};
  if (info.matrix_unit != MatrixUnit::none) {
    std::ranges::move(matrix_headers(family), std::back_inserter(info.prelude));
  }
  // Tests spend more time compiling than running, so only the instructions above are optimised.
  info.headers.push_back({"emulator/unoptimised.h", "#pragma clang optimize off\n"});
  info.prelude.emplace_back("emulator/unoptimised.h");
  return info;
}

}  // namespace

std::shared_ptr<Target> make_target(TargetInfo info, std::shared_ptr<Target> cpu, Family family) {
  auto device = std::make_shared<EmulatedContext>(info, cpu->context(std::nullopt));
  return std::make_shared<test::BorrowedTarget>(with_vendor(std::move(info), family),
                                                std::move(cpu), std::move(device));
}

void* load_hopper_driver() {
  void* driver = dlopen(beside_program(KILN_EMULATED_DRIVER).c_str(), RTLD_NOW);
  if (driver == nullptr) throw Error(ErrorCode::unavailable, dlerror());
  return driver;
}

std::shared_ptr<Target> make_hopper_target(const std::string& name, const GridLimits& grid,
                                           const Runtime& runtime) {
  if (load_hopper_driver() != dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD)) {
    throw Error(ErrorCode::unavailable, "this process has loaded a real CUDA driver already");
  }
  const auto real = runtime.target({.target = "sm_90"});
  TargetInfo info = with_vendor(real->info(), Family::nvidia);
  info.name = name;
  info.grid = grid;
  return std::make_shared<test::BorrowedTarget>(std::move(info), runtime.target({.target = "cpu"}),
                                                real->context(0));
}

}  // namespace kiln::emulator
