#include "python/src/operations.h"

#include "python/src/options.h"

namespace kiln::python {
namespace {

template <class Work>
auto without_gil(const Work& work) {
  const nb::gil_scoped_release unlocked;
  return work();
}

/// Leaves in `window` what the mask needs as a launch argument.
Mask choose_mask(bool causal, Window& window) {
  if (causal && window.right >= -1) window.right = 0;
  if (window != Window{.right = 0}) return window == Window{} ? Mask::full : Mask::window;
  window = {};
  return Mask::causal;
}

/// Adds what the keywords say and the library's arguments cannot.
Shape with_keywords(Shape shape, Options& options) {
  shape.mask = choose_mask(options.causal.value_or(false), options.arguments.window);
  if (shape.rope != Rope::none) shape.rope = options.rope_style.value_or(shape.rope);
  if (options.any_page_size) shape.page_size = whole_sequence;
  shape.variant = options.variant.compiled;
  return shape;
}

/// A given kernel has its mask, RoPE style and variant compiled in, so the keywords can only agree.
void fit_to_shape(const Shape& shape, Options& options) {
  if (shape.mask == Mask::window) {
    Window& window = options.arguments.window;
    if (choose_mask(options.causal.value_or(false), window) == Mask::causal) window = {.right = 0};
  } else if (options.causal && *options.causal != (shape.mask == Mask::causal)) {
    refuse("causal", "contradicts the kernel, whose mask is {}", name(shape.mask));
  }
  if (options.rope_style && shape.rope != Rope::none && options.rope_style != shape.rope) {
    refuse("rope_style", "contradicts the kernel, whose rope is {}", name(shape.rope));
  }
  if (options.any_page_size && shape.page_size != whole_sequence) {
    refuse("any_page_size", "contradicts the kernel, whose page_size is {}", shape.page_size);
  }
  if (options.variant.compiled != shape.variant) {
    refuse("variant", "differs from the kernel's in a text, name or type: that is {}",
           shape.variant ? shape.variant.json() : "None");
  }
}

nb::object bind_results(std::int64_t v_head_dim, Options& options, Call& call) {
  Arguments& a = options.arguments;
  Tensor like = a.q;
  like.shape[like.rank - 1] = v_head_dim;
  // A result of Kiln's own holds no garbage, not even in the rows of no sequence.
  const auto allocate = [&](const char* name, Tensor& slot, int rank, DType dtype, bool& zeroed) {
    nb::object result = call.allocate(name, slot, extents(like).first(rank), dtype);
    zeroed = a.cu_seqlens_q && a.cu_seqlens_q.shape[0] > 1;
    if (a.cu_seqlens_q && !zeroed) result[nb::ellipsis()] = 0;
    return result;
  };
  nb::object out = nb::borrow(options.out);
  if (out.is_valid()) {
    call.bind("out", out, a.out, a.cu_seqlens_q ? Access::write_some : Access::write);
  } else {
    out = allocate("out", a.out, like.rank, like.dtype == DType::fp8 ? DType::bf16 : like.dtype,
                   a.zero_padding.out);
  }
  if (!options.return_lse) return out;
  return nb::make_tuple(out,
                        allocate("lse", a.lse, like.rank - 1, DType::fp32, a.zero_padding.lse));
}

void launch(const Kernel& kernel, Arguments& arguments, Call& call) {
  call.run([&](Stream stream) {
    arguments.workspace = call.workspace(kernel.workspace_size_for(arguments));
    without_gil([&] { kernel.launch(arguments, stream); });
  });
}

/// Returns the memory, unless it refills the schedule that the keywords gave.
nb::object fill_schedule(const Kernel& kernel, Options& options, Call& call) {
  Arguments& a = options.arguments;
  nb::object made = nb::none();
  Workspace memory = a.schedule.memory;
  if (!a.schedule) {
    const std::int64_t batch = a.block_table ? a.block_table.shape[0] : 0;
    memory.size = kernel.schedule_size({.batch = batch, .q_tokens = a.q.shape[0]});
    const auto words = std::int64_t(memory.size / size_of(DType::int32));
    made = call.allocate("schedule", options.schedule, std::array{words}, DType::int32);
    memory.data = options.schedule.data;
  }
  call.run([&](Stream stream) {
    a.schedule = without_gil([&] { return kernel.schedule(a, memory, stream); });
  });
  return made;
}

bool blames_keys(const Error& error) {
  const std::string_view argument = error.argument();
  return argument == "k" || argument == "v";
}

/// What was prewarmed for pages of just this length serves as well as one for any length.
Kernel kernel_for_these_pages(Shape shape, const Arguments& a, const KernelOptions& choice,
                              const Error& missing) try {
  shape.page_size = a.k.shape[1];
  return get_kernel(shape, a.q.dtype, choice);
} catch (const Error&) {
  throw missing;
}

/// Calls `use(kernel)`.
void with_kernel(const Shape& shape, const Arguments& a, const auto& use) {
  const auto find = [&](const KernelOptions& choice) {
    const nb::gil_scoped_release unlocked;
    try {
      return get_kernel(shape, a.q.dtype, choice);
    } catch (const Error& missing) {
      if (missing.code() != ErrorCode::not_cached || shape.page_size != whole_sequence) throw;
      return kernel_for_these_pages(shape, a, choice, missing);
    }
  };
  const Device device = a.q.device;
  try {
    use(find({.device = device}));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::layout || !blames_keys(error) ||
        device.kind == DeviceKind::cpu) {
      throw;
    }
    // A cache that is appended to cannot be copied, and these kernels take rows at any alignment.
    use(find({.device = device, .prefill = "warp", .decode = "block"}));
  }
}

enum class Operation : std::uint8_t { attend, schedule };

nb::object run(Operation operation, Topology topology, const Kernel* kernel, nb::handle q,
               nb::handle k, nb::handle v, const nb::dict& keywords) try {
  Options options;
  Arguments& a = options.arguments;
  Call call("q", q, a.q);
  read_options(keywords, options, call);
  const Access keys = a.k_new && topology == Topology::paged ? Access::update : Access::read;
  call.bind("k", k, a.k, keys);
  call.bind("v", v, a.v, keys);
  const Shape inferred = shape_for(topology, a);
  if (options.any_page_size && topology != Topology::paged) {
    refuse("any_page_size", "is given, but it needs the paged topology");
  }

  const Shape shape =
      kernel != nullptr ? kernel->shape() : normalize(with_keywords(inferred, options), a.q.dtype);
  const bool attends = operation == Operation::attend;
  nb::object result = attends ? bind_results(shape.v_head_dim, options, call) : nb::none();
  const auto use = [&](const Kernel& found) {
    if (attends) return launch(found, a, call);
    const nb::object memory = fill_schedule(found, options, call);
    result = nb::make_tuple(memory, a.schedule.made_for);
  };
  if (kernel != nullptr) {
    fit_to_shape(shape, options);
    use(*kernel);
  } else {
    with_kernel(shape, a, use);
  }
  return result;
} catch (const Error& error) {
  if (topology != Topology::paged || !blames_keys(error)) throw;
  // The message starts with the name, and Python's names for the pools are k_cache and v_cache.
  throw Error(error.code(), std::string(error.what()).insert(1, "_cache"));
}

}  // namespace

nb::object attend(Topology topology, const Kernel* kernel, nb::handle q, nb::handle k, nb::handle v,
                  const nb::dict& keywords) {
  return run(Operation::attend, topology, kernel, q, k, v, keywords);
}

nb::object schedule(const Kernel* kernel, nb::handle q, nb::handle k, nb::handle v,
                    const nb::dict& keywords) {
  const Topology topology = kernel != nullptr ? kernel->shape().topology : Topology::paged;
  return run(Operation::schedule, topology, kernel, q, k, v, keywords);
}

nb::object merge(nb::handle out_a, nb::handle lse_a, nb::handle out_b, nb::handle lse_b) {
  MergeArguments a;
  Call call("out_a", out_a, a.out_a);
  call.bind("lse_a", lse_a, a.lse_a);
  call.bind("out_b", out_b, a.out_b);
  call.bind("lse_b", lse_b, a.lse_b);
  const DType dtype = a.out_a.dtype;

  const nb::object out = call.allocate("out", a.out, extents(a.out_a), dtype);
  const nb::object lse = call.allocate("lse", a.lse, extents(a.lse_a), DType::fp32);
  call.run([&](Stream stream) {
    without_gil([&] { get_merge_kernel(dtype, {.device = a.out_a.device}).launch(a, stream); });
  });
  return nb::make_tuple(out, lse);
}

}  // namespace kiln::python
