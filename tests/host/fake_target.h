// A target that compiles in no time, runs nothing, and counts what it is asked to do.
#pragma once

#include <atomic>
#include <cstring>
#include <functional>

#include "kiln/kiln.h"

namespace kiln::test {

class FakeCompiler final : public Compiler {
 public:
  std::vector<std::string> options() const override { return flags; }
  std::string fingerprint() override { return stamp; }

  std::string version() override {
    ++version_queries;
    require_installed();
    return release;
  }

  Binary compile(const Source& source) override {
    require_installed();
    ++compiles;
    if (while_compiling) while_compiling(source);
    return {release + "\n" + source.text + padding, {.registers = 40, .spill_bytes = 8}};
  }

  std::vector<std::string> flags{"-O2"};
  std::string release = "fake 1.0";  ///< Empty if it is not installed.
  std::string stamp;
  std::string padding;  ///< Ends each binary.
  std::function<void(const Source&)> while_compiling;
  std::atomic<int> compiles = 0, version_queries = 0;

 private:
  void require_installed() const {
    if (release.empty()) throw Error(ErrorCode::unavailable, "install the fake compiler");
  }
};

class FakeContext final : public Context {
 public:
  explicit FakeContext(int index) : index_(index) {}

  Device device() const override { return {DeviceKind::cuda, index_}; }
  std::string model() const override { return "fake"; }
  int processors() const override { return 132; }

  std::shared_ptr<Module> load(const std::string& /*entry*/, const Binary& binary) override {
    if (!refused.empty() && binary.code.starts_with(refused)) {
      throw Error(ErrorCode::driver, "the fake driver refuses it");
    }
    return std::make_shared<Loaded>(*this, binary.code);
  }

  std::shared_ptr<void> allocate(std::size_t bytes) override {
    return {std::aligned_alloc(256, (bytes / 256 + 1) * 256), std::free};
  }
  void copy(void* to, const void* from, std::size_t bytes, Stream /*stream*/) override {
    std::memcpy(to, from, bytes);
  }
  void synchronize(Stream /*stream*/) override {}

  std::string refused;  ///< How the binaries that do not load begin.
  std::atomic<int> launches = 0, modules = 0, cluster = 0;
  std::atomic<const std::string*> last_launched = nullptr;

 private:
  class Loaded final : public Module {
   public:
    Loaded(FakeContext& context, std::string code) : context_(context), code_(std::move(code)) {
      ++context_.modules;
    }
    ~Loaded() override { --context_.modules; }

    void launch(const LaunchGeometry& geometry, const void* /*arguments*/,
                Stream /*stream*/) const override {
      ++context_.launches;
      context_.cluster = geometry.cluster;
      context_.last_launched = &code_;
    }

   private:
    FakeContext& context_;
    std::string code_;
  };

  int index_;
};

/// Has two devices. Set its fields before the first `get_kernel`.
class FakeTarget final : public Target {
 public:
  const TargetInfo& info() const override { return facts; }
  Compiler& compiler() override { return tool; }

  std::shared_ptr<Context> context(std::optional<int> index) override {
    if (index > 1) throw Error(ErrorCode::unavailable, "there are two fake devices");
    return devices[index.value_or(0)];
  }

  TargetInfo facts{.name = "fake",
                   .device_kind = DeviceKind::cuda,
                   .lanes = 32,
                   .shared_memory = 163 << 10,
                   .matrix_unit = MatrixUnit::warp,
                   .prelude = {"fake/outer.h"},
                   .headers = {{"fake/outer.h", "#include \"fake/inner.h\"\n"},
                               {"fake/inner.h", "// 1\n"},
                               {"fake/unused.h", "// 1\n"}}};
  FakeCompiler tool;
  std::array<std::shared_ptr<FakeContext>, 2> devices{std::make_shared<FakeContext>(0),
                                                      std::make_shared<FakeContext>(1)};
};

}  // namespace kiln::test
