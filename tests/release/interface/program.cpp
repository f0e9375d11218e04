// Written for release 0.1.0. It names all that the C++ headers had. Never bring it up to date.
#include <kiln/kiln.h>

#include <cstdio>

using namespace kiln;

void use(const auto&... /*values*/) {}

/// A designated initialiser also holds the fields to their order.
void fill_each_struct() {
  use(CacheEntry{.key = {},
                 .kernel_key = {},
                 .toolchain = {},
                 .target = {},
                 .kernel = {},
                 .shape = {},
                 .size = {},
                 .stored_size = {},
                 .resources = {},
                 .compile_seconds = {},
                 .created = {},
                 .last_used = {},
                 .hits = {},
                 .device = {},
                 .revision = {}});
  use(CacheContent{.source = {}, .binary = {}});
  use(CacheStats{.entries = {},
                 .size = {},
                 .file_size = {},
                 .hits = {},
                 .compile_seconds = {},
                 .saved_seconds = {},
                 .bundle_hits = {},
                 .remote_hits = {},
                 .misses = {},
                 .evictions = {}});
  use(CacheFilter{.keys = {},
                  .targets = {},
                  .kernel = {},
                  .shape = {},
                  .toolchain = {},
                  .used_since = {},
                  .used_before = {}});
  use(CacheOrder{.by = {}, .reverse = {}, .limit = {}});
  use(CacheVerdict{.sound = {}, .checked = {}, .damaged = {}});
  use(CacheTransfer{.copied = {}, .present = {}, .rejected = {}, .evicted = {}});
  use(KernelTemplate{.name = {},
                     .source = {},
                     .headers = {},
                     .argument_bytes = {},
                     .types = {},
                     .constants = {},
                     .warps = {},
                     .shared_bytes = {}});
  use(CustomGrid{.extent = {}, .fold = {}, .tile = {}});
  use(Knob{.name = {}, .value = {}, .choices = {}});
  use(ChosenKernel{.phase = {},
                   .kernel = {},
                   .rows = {},
                   .keys = {},
                   .threads = {},
                   .shared_bytes = {},
                   .knobs = {}});
  use(RejectedKernel{.phase = {}, .kernel = {}, .reason = {}});
  use(Dispatch{.chosen = {}, .rejected = {}});
  use(GridLimits{.blocks = {}, .threads = {}});
  use(GridRequest{.extent = {}, .block = {}, .fold = {}, .tile = {}});
  use(GridLaunch{.grid = {}, .map = {}});
  use(ChunkCap{.chunk = {}, .note = {}});
  use(GridMap{.offset = {}, .end = {}, .folded_axis = {}, .spare_axis = {}, .span = {}});
  use(GridIndex{.x = {}, .y = {}, .z = {}, .valid = {}});
  use(Window{.left = {}, .right = {}});
  use(Scale{.value = {}, .tensor = {}});
  use(Workspace{.data = {}, .size = {}});
  use(Arguments{.q = {},
                .k = {},
                .v = {},
                .out = {},
                .lse = {},
                .cu_seqlens_q = {},
                .cu_seqlens_k = {},
                .block_table = {},
                .cache_lens = {},
                .k_new = {},
                .v_new = {},
                .scale = {},
                .window = {},
                .softcap = {},
                .alibi_slopes = {},
                .sinks = {},
                .rope_cos = {},
                .rope_sin = {},
                .q_scale = {},
                .k_scale = {},
                .v_scale = {},
                .variant = {},
                .num_splits = {},
                .batch_invariant = {},
                .workspace = {}});
  use(LaunchBounds{
      .batch = {}, .q_tokens = {}, .kv_tokens = {}, .num_splits = {}, .batch_invariant = {}});
  use(BinaryInfo{.kernel = {}, .key = {}, .compiled = {}, .resources = {}});
  use(MergeArguments{.out_a = {}, .lse_a = {}, .out_b = {}, .lse_b = {}, .out = {}, .lse = {}});
  use(RuntimeOptions{.cache_dir = {},
                     .cache_size = {},
                     .cache_shared = {},
                     .bundles = {},
                     .remote = {},
                     .remote_secret = {},
                     .remote_timeout = {},
                     .nvrtc = {},
                     .hiprtc = {},
                     .clang = {},
                     .corex = {},
                     .worker = {},
                     .cpu_isa = {},
                     .check = {},
                     .no_compile = {},
                     .record = {},
                     .log = {},
                     .memo_capacity = {},
                     .compile_timeout = {},
                     .read_environment = {}});
  use(Stats{.compiles = {},
            .disk_hits = {},
            .memory_hits = {},
            .compile_seconds = {},
            .bundle_hits = {},
            .remote_hits = {}});
  use(KernelRequest{
      .shape = {}, .dtype = {}, .target = {}, .prefill = {}, .decode = {}, .merge = {}});
  use(ShapeChoices{.topology = {},
                   .q_heads = {},
                   .kv_heads = {},
                   .head_dim = {},
                   .v_head_dim = {},
                   .page_size = {},
                   .dtype = {},
                   .kv_dtype = {},
                   .mask = {},
                   .softcap = {},
                   .alibi = {},
                   .sinks = {},
                   .rope = {},
                   .variant = {},
                   .target = {},
                   .prefill = {},
                   .decode = {},
                   .tp = {},
                   .merge = {}});
  use(PrewarmPlan{.kernels = {}, .notes = {}, .warnings = {}});
  use(KernelOutcome{.kernel = {}, .error = {}});
  use(PrewarmProgress{.done = {}, .total = {}, .settled = {}});
  use(PrewarmOptions{.jobs = {}, .progress = {}});
  use(PrewarmedBinary{.target = {}, .info = {}});
  use(PrewarmReport{.binaries = {}, .compiled = {}, .cached = {}, .failures = {}});
  use(KernelOptions{.target = {}, .device = {}, .prefill = {}, .decode = {}});
  use(Shape{.topology = {},
            .q_heads = {},
            .kv_heads = {},
            .head_dim = {},
            .v_head_dim = {},
            .page_size = {},
            .mask = {},
            .softcap = {},
            .alibi = {},
            .sinks = {},
            .rope = {},
            .kv_dtype = {},
            .variant = {}});
  use(Header{.path = {}, .text = {}});
  use(Source{.entry = {}, .text = {}, .headers = {}});
  use(Resources{.registers = {}, .spill_bytes = {}, .shared_bytes = {}});
  use(Binary{.code = {}, .resources = {}, .log = {}});
  use(LaunchGeometry{.grid = {}, .threads = {}, .shared_bytes = {}});
  use(TargetInfo{.name = {},
                 .device_kind = {},
                 .lanes = {},
                 .shared_memory = {},
                 .matrix_unit = {},
                 .grid = {},
                 .prelude = {},
                 .headers = {},
                 .tall_tiles = {}});
  use(Device{.kind = {}, .index = {}});
  use(Tensor{.data = {}, .dtype = {}, .device = {}, .rank = {}, .shape = {}, .strides = {}});
  use(Tuning{.prefill = {}, .decode = {}});
  use(VariantParameter{.name = {}, .dtype = {}, .axes = {}});
  use(VariantSource{.score = {}, .mask = {}, .first_key = {}, .last_key = {}, .parameters = {}});
  use(VariantValue{.name = {}, .value = {}});
}

void name_each_constant() {
  use(DType::fp32, DType::fp16, DType::bf16, DType::fp8, DType::int32, DType::int64, DType::boolean,
      DeviceKind::cpu, DeviceKind::cuda, DeviceKind::hip, DeviceKind::external, Topology::dense,
      Topology::varlen, Topology::paged, Mask::full, Mask::causal, Mask::window, Rope::none,
      Rope::neox, Rope::interleaved, MatrixUnit::none, MatrixUnit::fp16, MatrixUnit::warp,
      MatrixUnit::hopper, LogLevel::warning, LogLevel::info);
  use(ErrorCode::invalid_argument, ErrorCode::layout, ErrorCode::unavailable, ErrorCode::compile,
      ErrorCode::worker, ErrorCode::driver, ErrorCode::cache, ErrorCode::not_cached);
  using By = CacheOrder::By;
  use(By::added, By::created, By::used, By::hits, By::size, By::time, By::key, By::target,
      By::kernel);
  use(max_head_dim, max_decode_queries, no_decode, Tensor::max_rank, Variant::max_scalars,
      Variant::max_tensors, Variant::max_text_bytes, Cache::format_version,
      RuntimeOptions::default_cache_size, ShapeChoices::default_page_size,
      ShapeChoices::default_shape, PrewarmPlan::max_file_bytes, PrewarmPlan::max_nesting,
      PrewarmPlan::max_kernels);
}

// These three are linked, and never called.

void call_the_runtime(Runtime& runtime, const Shape& shape, DType dtype, const KernelOptions& on) {
  const Kernel kernel = get_kernel(shape, dtype, on);
  kernel.launch(Arguments{}, Stream{});
  use(kernel.workspace_size({}), kernel.workspace_size_for({}), kernel.shape().q_heads,
      kernel.dtype(), kernel.target().name, kernel.binaries()[0].key);
  get_merge_kernel(dtype, on).launch(MergeArguments{}, Stream{});
  struct {
    GridMap grid;
  } own{};
  const CustomKernel custom = get_custom_kernel({}, on);
  use(custom.launch(own, {}, Stream{}), custom.target(), custom.binary().key, custom.context());
  const Buffer buffer(kernel.context(), 4);
  buffer.upload(buffer.data(), Stream{});
  buffer.download(buffer.data(), Stream{});
  use(buffer.size(), buffer.tensor(dtype, {1}).empty());

  use(get_kernel_async(shape, dtype, on).get(), prewarm(plan_prewarm({"file"}, {}).kernels, {}),
      runtime.prewarm(shape, dtype, on)[0].key, runtime.tuning(shape, dtype, on)->prefill,
      runtime.targets()[0]->info(), runtime.stats().compiles, default_runtime().options().remote);
  runtime.set_tuning(shape, dtype, {"prefill", "decode"}, on);
}

void call_the_cache(const std::filesystem::path& path) {
  const Cache cache(path);
  cache.list([](const CacheEntry& entry) { use(entry.is_record()); }, {}, {});
  cache.check_writable();
  use(Cache(RuntimeOptions{}), Cache::of_bundle(path), cache.read(cache.find("0")), cache.stats(),
      cache.file_size(), cache.verify(), cache.repair(), cache.remove({}), cache.prune(1),
      cache.export_bundle(path, {}), cache.import_bundle(path), cache.check_remote(),
      cache.push({}), cache.pull({}));
}

void call_the_rest(const Shape& shape, DType dtype, const Error& error) {
  use(version(), normalize(shape, dtype) == shape, describe(shape, dtype),
      describe(KernelRequest{}), name(dtype), name(shape.topology), name(shape.mask),
      name(shape.rope), name(error.code()), error.argument(), parse_dtype(""), parse_topology(""),
      parse_mask(""), parse_rope(""), size_of(dtype), to_string(Device{}),
      Tensor::contiguous(nullptr, dtype, {}, {1}), has_decode(shape.topology),
      explain_dispatch(shape, dtype, {}, "", ""));
  const GridPlan plan({}, GridLimits::cuda());
  use(plan.size(), unfold(plan[0].map, 0, 0, 0), cap_chunk(1, 1, GridLimits::hip()));
  use(Variant(VariantSource{}).source(), Variant::tensor_mask(dtype, 2).id(),
      Variant::from_json("").json(), bool(shape.variant));
}

// A program's own targets. `override` holds each method, and a new pure one would not compile.

struct OwnCompiler : Compiler {
  std::vector<std::string> options() const override { return {}; }
  std::string version() override { return "own 1"; }
  std::string fingerprint() override { return {}; }
  std::string location() override { return {}; }
  Binary compile(const Source& source) override { return {source.text}; }
};

struct OwnModule : Module {
  void launch(const LaunchGeometry&, const void*, Stream) const override {}
};

template <class Base>
struct OwnContext : Base {
  Device device() const override { return {DeviceKind::external, 0}; }
  std::string model() const override { return "own"; }
  int processors() const override { return 1; }
  std::shared_ptr<Module> load(const std::string&, const Binary&) override {
    return std::make_shared<OwnModule>();
  }
  std::shared_ptr<void> allocate(std::size_t) override { return {}; }
  void copy(void*, const void*, std::size_t, Stream) override {}
  void synchronize(Stream) override {}
  bool capturing(Stream) override { return false; }
};

struct OwnTarget : Target {
  const TargetInfo& info() const override { return facts; }
  Compiler& compiler() override { return tool; }
  std::shared_ptr<Context> context(std::optional<int>) override { return device; }

  TargetInfo facts{"own", DeviceKind::external, 32, 64 << 10};
  OwnCompiler tool;
  std::shared_ptr<Context> device = std::make_shared<OwnContext<Context>>();
};

struct VendorKernel : ExternalKernel {
  void launch(const Arguments&, Stream) const override {}
  std::size_t workspace_size(const LaunchBounds&) const override { return 0; }
};

struct VendorTarget : ExternalTarget {
  const TargetInfo& info() const override { return facts; }
  std::shared_ptr<Context> context(std::optional<int>) override { return device; }
  bool takes_variants() const override { return false; }
  std::unique_ptr<ExternalKernel> make_kernel(const Shape&, DType, Context&) override {
    return std::make_unique<VendorKernel>();
  }

  TargetInfo facts{"vendor", DeviceKind::external};
  std::shared_ptr<Context> device = std::make_shared<OwnContext<ExternalContext>>();
};

int main() {
  Runtime runtime;
  runtime.add_target(std::make_shared<OwnTarget>());
  runtime.add_target(std::make_shared<VendorTarget>());
  const Shape shape{.q_heads = 2, .head_dim = 64};
  const bool compiles = !runtime.get_kernel(shape, DType::fp16, {"own"}).binaries().empty();
  const bool external = runtime.get_kernel(shape, DType::fp16, {"vendor"}).binaries().empty();
  std::puts(compiles && external ? "done" : "wrong");
}
