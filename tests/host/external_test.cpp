// Targets that run kernels of their own.
#include "tests/host/support.h"

namespace kiln::test {
namespace {

/// Two devices, whose kernels only count.
class VendorTarget final : public ExternalTarget {
 public:
  const TargetInfo& info() const override { return info_; }

  std::shared_ptr<Context> context(std::optional<int> index) override {
    if (index > 1) throw Error(ErrorCode::unavailable, "there are two vendor devices");
    return chips_[index.value_or(0)];
  }

  std::unique_ptr<ExternalKernel> make_kernel(const Shape& shape, DType dtype,
                                              Context& context) override {
    if (dtype == DType::fp32) throw Error(ErrorCode::invalid_argument, "the vendor has no fp32");
    if (dtype == DType::bf16) return nullptr;
    made.emplace_back(shape, context.device().index);
    return std::make_unique<Counting>(*this);
  }

  std::vector<std::pair<Shape, int>> made;
  int alive = 0, launches = 0;
  std::size_t bytes_per_query = 0;
  std::pair<const Arguments*, Stream> last_launch{};

 private:
  struct Chip final : ExternalContext {
    explicit Chip(int index) : host(index) {}

    Device device() const override { return {DeviceKind::external, host.device().index}; }
    std::string model() const override { return "vendor"; }
    std::shared_ptr<void> allocate(std::size_t bytes) override { return host.allocate(bytes); }
    void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
      host.copy(to, from, bytes, stream);
    }
    void synchronize(Stream /*stream*/) override {}

    FakeContext host;
  };

  struct Counting final : ExternalKernel {
    explicit Counting(VendorTarget& owner) : target(owner) { ++target.alive; }
    ~Counting() override { --target.alive; }

    void launch(const Arguments& arguments, Stream stream) const override {
      ++target.launches;
      target.last_launch = {&arguments, stream};
    }
    std::size_t workspace_size(const LaunchBounds& bounds) const override {
      return bounds.q_tokens * target.bytes_per_query;
    }

    VendorTarget& target;
  };

  TargetInfo info_{.name = "vendor", .device_kind = DeviceKind::external};
  std::array<std::shared_ptr<Chip>, 2> chips_{std::make_shared<Chip>(0), std::make_shared<Chip>(1)};
};

class External : public HostTest {
 protected:
  External() { runtime.add_target(vendor); }

  Kernel get(const Shape& shape = dense, int index = 0) {
    return runtime.get_kernel(shape, DType::fp16,
                              {.target = "vendor", .device = Device{DeviceKind::external, index}});
  }

  static Arguments on_vendor(Arguments arguments = dense_arguments()) {
    for (Tensor* tensor : {&arguments.q, &arguments.k, &arguments.v, &arguments.out}) {
      tensor->device.kind = DeviceKind::external;
    }
    return arguments;
  }

  std::shared_ptr<VendorTarget> vendor = std::make_shared<VendorTarget>();
  Runtime runtime{{.check = true, .memo_capacity = 2}};
};

TEST_F(External, MakesOneKernelForEachNormalShapeAndDevice) {
  const Shape normal = normalize(dense, DType::fp16);
  for (const int index : {0, 1, 0, 1}) get(dense, index);
  get(normal);
  EXPECT_EQ(vendor->made, (std::vector{std::pair{normal, 0}, std::pair{normal, 1}}));
  EXPECT_FALSE(fs::exists(cache_dir));
  EXPECT_TRUE(runtime.prewarm(paged, DType::fp16, {.target = "vendor"}).empty());
  EXPECT_EQ(Cache(cache_dir).stats().entries, 0);
}

TEST_F(External, KeepsOnlyTheMemosKernelsAndThoseInUse) {
  const Kernel held = get();
  for (const int heads : {1, 2, 3, 4, 5}) get({.q_heads = heads, .head_dim = 8});
  EXPECT_EQ(vendor->alive, 3);
  held.launch(on_vendor());
  EXPECT_EQ(vendor->launches, 1);
}

TEST_F(External, ALaunchPassesItsArgumentsOnAndAllocatesNothing) {
  const Kernel kernel = get();
  const Arguments arguments = on_vendor();
  Stream stream = &runtime;
  EXPECT_EQ(allocations_in([&] { kernel.launch(arguments, stream); }), 0);
  EXPECT_EQ(vendor->last_launch, std::pair(&arguments, stream));
}

TEST_F(External, NeverSeesABadOrEmptyLaunch) {
  EXPECT_TRUE(rejects({"q is on cuda:0", "external:0"}, [&] { get().launch(dense_arguments()); }));
  Arguments arguments = on_vendor();
  arguments.q.shape[1] = 0;
  EXPECT_TRUE(rejects({"out has shape"}, [&] { get().launch(arguments); }));
  arguments.out = arguments.q;
  get().launch(arguments);

  const Tensor rows = unread_tensor(DType::fp16, {3, 1, 8});
  const std::array<int, 2> offsets{0, 4};
  const Tensor keys = unread_tensor(DType::fp16, {3, 1, 8});
  Arguments ragged = on_vendor({.q = rows, .k = keys, .v = keys, .out = rows});
  ragged.cu_seqlens_q = ragged.cu_seqlens_k =
      Tensor::contiguous(offsets.data(), DType::int32, ragged.q.device, {2});
  const Kernel varlen = get({.topology = Topology::varlen, .q_heads = 1, .head_dim = 8});
  EXPECT_TRUE(rejects({"cu_seqlens_q[1] is 4"}, [&] { varlen.launch(ragged); }));
  EXPECT_EQ(vendor->launches, 0);
}

TEST_F(External, StatesItsWorkspace) {
  vendor->bytes_per_query = 3;
  const Kernel kernel = get();
  Arguments arguments = on_vendor();
  EXPECT_EQ(kernel.workspace_size({.batch = 1, .q_tokens = 100}), 300);
  EXPECT_EQ(kernel.workspace_size_for(arguments), 30);
  arguments.workspace = {unread_tensor(DType::fp8, {29}).data, 29};
  EXPECT_TRUE(rejects({"workspace has 29", "needs 30"}, [&] { kernel.launch(arguments); }));
  EXPECT_EQ(kernel.try_launch(arguments), 30);
  arguments.workspace.size = 30;
  kernel.launch(arguments);
  EXPECT_EQ(kernel.try_launch(arguments), 0);
  EXPECT_EQ(vendor->launches, 2);
}

TEST_F(External, SaysWhatItCannotDo) {
  Shape varied = dense;
  varied.variant = Variant({.mask = "kv_idx != 0"});
  EXPECT_TRUE(rejects({"take no variant"}, [&] { get(varied); }));
  const auto getting = [&](DType dtype, const KernelOptions& options) {
    return [=, this] { runtime.get_kernel(dense, dtype, options); };
  };
  const KernelOptions named{.target = "vendor"};
  EXPECT_TRUE(rejects({"no fp32"}, getting(DType::fp32, named)));
  EXPECT_TRUE(rejects({"vendor has no kernel", "bf16"}, getting(DType::bf16, named)));
  EXPECT_TRUE(rejects({"forced"}, getting(DType::fp16, {.target = "vendor", .prefill = "warp"})));
  EXPECT_TRUE(rejects({"external:0", "target"},
                      getting(DType::fp16, {.device = Device{DeviceKind::external}})));

  const auto unavailable = [](const char* words, const std::function<void()>& action) {
    return fails(ErrorCode::unavailable, {words}, action);
  };
  EXPECT_TRUE(unavailable("no compiler", [&] { runtime.get_merge_kernel(DType::fp16, named); }));
  EXPECT_TRUE(unavailable("no compiler", [&] { runtime.get_custom_kernel({}, named); }));
  EXPECT_TRUE(unavailable("two vendor devices", [&] { get(dense, 7).launch(on_vendor()); }));
  EXPECT_TRUE(unavailable("two vendor devices", [&] { get(dense, 7).workspace_size({}); }));
}

}  // namespace
}  // namespace kiln::test
