// get_kernel: memo, select, then specialize, cache, compile and load for each binary.
#include "kiln/runtime.h"

#include "base/background.h"
#include "base/shape_fields.h"
#include "kiln/cache.h"
#include "lib/kernels/append.h"
#include "lib/kernels/merge.h"
#include "lib/kernels/quantize.h"
#include "lib/launch/kernel.h"
#include "lib/manifest/record.h"
#include "lib/runtime/binaries.h"
#include "lib/runtime/memo.h"
#include "lib/runtime/options.h"
#include "lib/runtime/prewarm.h"
#include "lib/runtime/prewarm_command.h"
#include "lib/runtime/registry.h"
#include "lib/runtime/selection.h"
#include "lib/runtime/tunings.h"
#include "lib/select/select.h"
#include "lib/specialize/custom.h"
#include "lib/specialize/specialize.h"

namespace kiln {
namespace {

void check_shapeless(const KernelRequest& request) {
  if (request.dtype > DType::bf16) {
    reject("{} of dtype {} cannot be {}; use fp32, fp16 or bf16",
           request.merge ? "results" : "rows", name(request.dtype),
           request.merge ? "merged" : "quantized");
  }
}

KernelSpec lone_kernel(const KernelRequest& request, const TargetInfo& target) {
  const DType dtype = request.dtype;
  if (int(request.merge) + int(request.write_cache) + int(request.quantize) > 1) {
    reject(
        "a request is for one kernel, so it can set only one of merge, write_cache and quantize");
  }
  if (request.write_cache)
    return append_kernel({written_shape(request.shape, dtype), dtype}, target);
  check_shapeless(request);
  return request.merge ? merge_pair_kernel(dtype, target) : quantize_kernel(dtype, target);
}

/// What a new entry of the cache says that it is for.
std::string entry_label(const KernelRequest& request) {
  return has_shape(request) ? describe(request.shape, request.dtype)
                            : std::string(name(request.dtype));
}

}  // namespace

class Runtime::Impl {
 public:
  explicit Impl(RuntimeOptions given) : options(with_environment(std::move(given))) {}

  std::shared_ptr<Kernel::Impl> build(const Problem& problem, const Site& site,
                                      const KernelOptions& choice) {
    if (auto* external = dynamic_cast<ExternalTarget*>(site.target.get())) {
      return build_external(problem, site, choice, *external);
    }
    const TargetInfo& target = site.target->info();
    const Selection usual = select_kernels(problem, target, choice.prefill, choice.decode);
    const KernelRequest request{problem.shape, problem.dtype, target.name, choice.prefill,
                                choice.decode};
    recorder.add(request);
    const auto load = [&](const Selection& selection) {
      auto kernel = std::make_shared<Kernel::Impl>(
          Kernel::Impl{problem, site, {}, options.check.value_or(false)});
      attach(*kernel, selection, fetch(request, distinct(selection), site));
      return kernel;
    };
    if (!site.context) return load(usual);
    const std::string model = site.context->model();
    std::optional<Selection> tuned = tunings.select(request, target, model, Reach::this_machine);
    // A machine that has its binaries never waits for the network.
    if (!tuned && !options.remote.empty() && !binaries.holds(distinct(usual), site)) {
      tuned = tunings.select(request, target, model, Reach::everywhere);
    }
    if (!tuned) return load(usual);
    try {
      return load(*tuned);
    } catch (const Error& error) {  // A tuning may never cost a program its kernel.
      auto kernel = load(usual);
      tunings.pass_over(problem, error.what());
      return kernel;
    }
  }

  std::shared_ptr<Kernel::Impl> build_external(const Problem& problem, const Site& site,
                                               const KernelOptions& choice,
                                               ExternalTarget& target) const {
    if (!choice.prefill.empty() || !choice.decode.empty()) {
      reject("the target {} runs kernels of its own, so none can be forced", target.info().name);
    }
    if (problem.shape.variant && !target.takes_variants()) {
      reject("the target {} runs kernels of its own, which take no variant", target.info().name);
    }
    if (problem.listed() || problem.scaled()) {
      reject(
          "the target {} runs kernels of its own, which have no lists of keys or scales for each "
          "token",
          target.info().name);
    }
    if (problem.shape.out_dtype || problem.kv_dtype > DType::fp8) {
      reject("the target {} runs kernels of its own, which have FP8 only as e4m3fn inputs",
             target.info().name);
    }
    auto kernel = std::make_shared<Kernel::Impl>(
        Kernel::Impl{problem, site, {}, options.check.value_or(false)});
    if (!site.context) return kernel;
    kernel->external = target.make_kernel(problem.shape, problem.dtype, *site.context);
    if (!kernel->external) {
      reject("the target {} has no kernel for {}", target.info().name,
             describe(problem.shape, problem.dtype));
    }
    return kernel;
  }

  /// For a kernel that is a launch by itself.
  Stage build_alone(const KernelRequest& request, const Site& site) {
    const TargetInfo& target = site.target->info();
    const KernelSpec spec = lone_kernel(request, target);
    recorder.add(request);
    return {spec, target.grid, fetch(request, std::array{&spec}, site)[0].module};
  }

  template <class Shapeless>
  Shapeless get_shapeless(Memo<MemoKey, Shapeless, MemoHash>& memo, KernelRequest request,
                          const KernelOptions& choice) {
    check_shapeless(request);
    const Placement place = registry.place(choice);
    return memo.get({{}, request.dtype, place.target.get(), place.context.get()}, [&] {
      const Site site = Registry::site(place, choice);
      request.target = site.target->info().name;
      using Made = typename Shapeless::Impl;
      return Shapeless(
          std::make_shared<Made>(Made{{request.dtype, site, build_alone(request, site)}}));
    });
  }

  CustomKernel build_custom(const KernelSpec& spec, const Site& site) try {
    recorder.omit(spec.name, "only the program has the source of a custom kernel");
    const Fetched binary = binaries.fetch(std::array{&spec}, site, "custom")[0];
    const Stage stage(spec, site.target->info().grid, binary.module);
    return CustomKernel(std::make_shared<CustomKernel::Impl>(
        CustomKernel::Impl{site, stage, binary.info, spec.argument_bytes}));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_cached) throw;
    fail(error.code(),
         "{}. Only this program has the source of a custom kernel, so let it call "
         "get_custom_kernel once without KILN_NO_COMPILE; for that, the target {} needs no device",
         error.what(), site.target->info().name);
  }

  /// Adds the mend to a miss that may not be compiled.
  std::vector<Fetched> fetch(const KernelRequest& request, std::span<const KernelSpec* const> specs,
                             const Site& site) try {
    return binaries.fetch(specs, site, entry_label(request));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_cached) throw;
    if (!registry.is_built_in(*site.target)) {
      fail(error.code(),
           "{}. `kiln prewarm` lacks this program's target, so let the program call prewarm once "
           "without KILN_NO_COMPILE, for {}",
           error.what(), describe(request));
    }
    fail(error.code(), "{}. To add it, run this without KILN_NO_COMPILE:\n  {}", error.what(),
         warm::command(request, site.target->compiler(), options));
  }

  warm::Parts parts_of(const Tunings::Models& tuned, KernelRequest& request) {
    warm::Parts parts{registry.target({.target = request.target}), {}};
    const TargetInfo& target = parts.target->info();
    request.target = target.name;
    if (dynamic_cast<ExternalTarget*>(parts.target.get()) != nullptr) return parts;
    if (!has_shape(request) || request.write_cache) {
      parts.specs.push_back(lone_kernel(request, target));
      return parts;
    }
    const std::vector<Selection> kernels = tunings.select_all(request, target, tuned);
    for (const KernelSpec* spec : distinct(kernels)) parts.specs.push_back(*spec);
    return parts;
  }

  TunedKey memo_key(const Shape& normal, DType dtype, const Placement& place,
                    const KernelOptions& choice) const {
    return {{normal, dtype, place.target.get(), place.context.get(), choice.prefill, choice.decode},
            tunings.stored()};
  }

  Site site_of(const KernelOptions& choice) const {
    return Registry::site(registry.place(choice), choice);
  }

  const RuntimeOptions options;
  Registry registry{options};
  Binaries binaries{options};
  Tunings tunings{options, binaries};
  warm::Recorder recorder{options};
  Memo<TunedKey, Kernel, MemoHash> kernels{options.memo_capacity};
  Memo<MemoKey, MergeKernel, MemoHash> merges{options.memo_capacity};
  Memo<MemoKey, QuantizeKernel, MemoHash> quantizers{options.memo_capacity};
  Memo<MemoKey, WriteKernel, MemoHash> writes{options.memo_capacity};
  Memo<CustomKey, CustomKernel, CustomHash> customs{options.memo_capacity};
  Background background{usable_cpus()};  ///< Last, since its tasks use the rest.
};

Runtime::Runtime(RuntimeOptions options) : impl_(std::make_unique<Impl>(std::move(options))) {}

Runtime::~Runtime() = default;

Kernel Runtime::get_kernel(const Shape& shape, DType dtype, const KernelOptions& options) {
  const Shape normal = normalize(shape, dtype);
  const Placement place = impl_->registry.place(options);
  return impl_->kernels.get(impl_->memo_key(normal, dtype, place, options), [&] {
    return Kernel(impl_->build({normal, dtype}, Registry::site(place, options), options));
  });
}

std::future<Kernel> Runtime::get_kernel_async(const Shape& shape, DType dtype,
                                              const KernelOptions& options) {
  const auto promise = std::make_shared<std::promise<Kernel>>();
  std::future<Kernel> future = promise->get_future();
  try {
    const Shape normal = normalize(shape, dtype);
    // All that depends on the calling thread's device is settled here.
    const Placement place = impl_->registry.place(options);
    const TunedKey key = impl_->memo_key(normal, dtype, place, options);
    if (const std::optional<Kernel> kernel = impl_->kernels.find(key)) {
      promise->set_value(*kernel);
      return future;
    }
    const Site site = Registry::site(place, options);
    impl_->background.run([impl = impl_.get(), promise, key, site, options] {
      const auto build = [&] { return Kernel(impl->build({key.shape, key.dtype}, site, options)); };
      try {
        promise->set_value(impl->kernels.get(key, build));
      } catch (...) {
        promise->set_exception(std::current_exception());
      }
    });
  } catch (const Error&) {
    promise->set_exception(std::current_exception());
  }
  return future;
}

MergeKernel Runtime::get_merge_kernel(DType dtype, const KernelOptions& options) {
  return impl_->get_shapeless(impl_->merges, {.dtype = dtype, .merge = true}, options);
}

QuantizeKernel Runtime::get_quantize_kernel(DType dtype, const KernelOptions& options) {
  return impl_->get_shapeless(impl_->quantizers, {.dtype = dtype, .quantize = true}, options);
}

WriteKernel Runtime::get_write_kernel(const Shape& shape, DType dtype,
                                      const KernelOptions& options) {
  const Shape written = written_shape(shape, dtype);
  const Placement place = impl_->registry.place(options);
  return impl_->writes.get({written, dtype, place.target.get(), place.context.get()}, [&] {
    const Site site = Registry::site(place, options);
    const KernelRequest request{
        .shape = written, .dtype = dtype, .target = site.target->info().name, .write_cache = true};
    return WriteKernel(std::make_shared<WriteKernel::Impl>(
        WriteKernel::Impl{{written, dtype}, site, impl_->build_alone(request, site)}));
  });
}

CustomKernel Runtime::get_custom_kernel(const KernelTemplate& kernel,
                                        const KernelOptions& options) {
  const Placement place = impl_->registry.place(options);
  // If it has no compiler, that is the fault to name, and not one of its limits.
  place.target->compiler();
  const TargetInfo& target = place.target->info();
  const KernelSpec spec = custom_spec(kernel, target);
  return impl_->customs.get(
      {kernel_key(specialize(spec, target), target, {}), place.target.get(), place.context.get()},
      [&] { return impl_->build_custom(spec, Registry::site(place, options)); });
}

std::vector<BinaryInfo> Runtime::prewarm(const Shape& shape, DType dtype,
                                         const KernelOptions& options) {
  const PrewarmReport report =
      prewarm({{normalize(shape, dtype), dtype, target(options)->info().name, options.prefill,
                options.decode}});
  for (const KernelOutcome& failure : report.failures) {
    if (failure.error) throw Error(*failure.error);
  }
  std::vector<BinaryInfo> binaries;
  binaries.reserve(report.binaries.size());
  for (const PrewarmedBinary& binary : report.binaries) binaries.push_back(binary.info);
  return binaries;
}

PrewarmReport Runtime::prewarm(const std::vector<KernelRequest>& kernels,
                               const PrewarmOptions& options) {
  // To `get_kernel` a cache that it cannot write is only a warning. Here it defeats the purpose.
  const bool fills = !*impl_->options.no_compile;
  if (fills) Cache(impl_->options).check_writable();
  const auto require_stored = [&](const std::shared_ptr<Target>& target, const KernelSpec& spec) {
    if (!fills || impl_->binaries.holds(std::array{&spec}, {target, nullptr, {}})) return;
    fail(ErrorCode::cache,
         "the cache did not keep the {} kernel; free some disk space, or raise KILN_CACHE_SIZE",
         spec.name);
  };
  const auto fetch = [&](const KernelRequest& request, const std::shared_ptr<Target>& target,
                         const KernelSpec& spec) {
    return impl_->fetch(request, std::array{&spec}, {target, nullptr, {}})[0].info;
  };
  cache::Tiers& tiers = impl_->binaries.tiers();
  const auto select = std::bind_front(&Impl::parts_of, impl_.get(), tiers.models());
  PrewarmReport report = warm::prewarm_all(kernels, options, {select, fetch, require_stored});
  tiers.flush();  // Compilers can outrun a distant server by more than the grace of an exit.
  return report;
}

std::optional<Tuning> Runtime::tuning(const Shape& shape, DType dtype,
                                      const KernelOptions& options) {
  const Site site = impl_->site_of(options);
  return impl_->tunings.find({shape, dtype}, site.target->info(), site.require_context()->model());
}

void Runtime::set_tuning(const Shape& shape, DType dtype, const Tuning& tuning,
                         const KernelOptions& options) {
  impl_->tunings.put({shape, dtype}, impl_->site_of(options), tuning);
}

std::shared_ptr<Target> Runtime::target(const KernelOptions& options) const {
  return impl_->registry.target(options);
}

std::vector<std::shared_ptr<Target>> Runtime::targets() const { return impl_->registry.all(); }

std::string Runtime::driver(const Target& target) {
  const auto* gpu = dynamic_cast<const GpuTarget*>(&target);
  const Chip* chip = gpu != nullptr ? gpu->chip() : nullptr;
  return chip != nullptr ? chip->driver : "";
}

void Runtime::add_target(std::shared_ptr<Target> target) { impl_->registry.add(std::move(target)); }

Stats Runtime::stats() const {
  Stats stats = impl_->binaries.stats();
  stats.memory_hits = impl_->kernels.hits() + impl_->merges.hits() + impl_->quantizers.hits() +
                      impl_->writes.hits() + impl_->customs.hits();
  return stats;
}

const RuntimeOptions& Runtime::options() const { return impl_->options; }

Runtime& default_runtime() {
  // Never destroyed: at exit the driver may be gone already, and other threads may still launch.
  static auto* const runtime = new Runtime;
  return *runtime;
}

std::string_view version() { return KILN_VERSION; }

}  // namespace kiln
