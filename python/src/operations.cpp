#include "python/src/operations.h"

#include "base/stored_row.h"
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
  shape.index_block = options.index_block.value_or(0);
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
  if (options.index_block && *options.index_block != std::max<std::int64_t>(shape.index_block, 1)) {
    refuse("index_block", "contradicts the kernel, whose index_block is {}", shape.index_block);
  }
  if (options.variant.compiled != shape.variant) {
    refuse("variant", "differs from the kernel's in a text, name or type: that is {}",
           shape.variant ? shape.variant.json() : "None");
  }
}

/// Allocates those that are wanted and were not given.
nb::object results(const Shape& shape, Options& options, Call& call) {
  Arguments& a = options.arguments;
  Tensor like = a.q;
  like.shape[like.rank - 1] = shape.v_head_dim;
  // A result of Kiln's own holds no garbage, not even in the rows of no sequence.
  const auto allocate = [&](const char* name, Tensor& slot, int rank, DType dtype, bool& zeroed) {
    nb::object result = call.allocate(name, slot, extents(like).first(rank), dtype);
    zeroed = a.cu_seqlens_q && a.cu_seqlens_q.shape[0] > 1;
    if (a.cu_seqlens_q && !zeroed) result[nb::ellipsis()] = 0;
    return result;
  };
  const DType dtype = shape.out_dtype.value_or(like.dtype == DType::fp8 ? DType::bf16 : like.dtype);
  nb::object out = a.out ? nb::borrow(options.out)
                         : allocate("out", a.out, like.rank, dtype, a.zero_padding.out);
  if (!options.return_lse) return out;
  return nb::make_tuple(
      out, a.lse ? nb::borrow(options.lse)
                 : allocate("lse", a.lse, like.rank - 1, DType::fp32, a.zero_padding.lse));
}

void launch(const Kernel& kernel, Arguments& arguments, Call& call) {
  call.run([&](Stream stream) {
    const std::size_t wanted = without_gil([&] { return kernel.try_launch(arguments, stream); });
    if (wanted == 0) return;
    arguments.workspace = call.workspace(wanted);
    without_gil([&] { kernel.launch(arguments, stream); });
  });
}

/// Returns the memory, unless it refills the schedule that the keywords gave.
nb::object fill_schedule(const Kernel& kernel, Options& options, Call& call) {
  Arguments& a = options.arguments;
  nb::object made = nb::none();
  Workspace memory = a.schedule.memory;
  if (!a.schedule) {
    const std::int64_t batch = a.cache_lens ? a.cache_lens.shape[0] : 0;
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

/// Gives `get(shape)`. What was prewarmed for pages of just the pool's length serves as well as a
/// kernel for any length.
auto find_for_pages(Shape shape, const Tensor& pool, const auto& get) {
  const nb::gil_scoped_release unlocked;
  try {
    return get(shape);
  } catch (const Error& missing) {
    if (missing.code() != ErrorCode::not_cached || shape.page_size != whole_sequence) throw;
    shape.page_size = pool.shape[1];
    try {
      return get(shape);
    } catch (const Error&) {
      throw missing;
    }
  }
}

/// Calls `use(kernel)`.
void with_kernel(const Shape& shape, const Arguments& a, const auto& use) {
  const auto find = [&](const KernelOptions& choice) {
    return find_for_pages(
        shape, a.k, [&](const Shape& wanted) { return get_kernel(wanted, a.q.dtype, choice); });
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

/// Binds the tensor that was given for a result, or else a new one.
nb::object result_in(Call& call, const char* name, nb::handle given, Tensor& slot,
                     const Tensor& like, DType dtype) {
  if (given.is_none()) return call.allocate(name, slot, extents(like), dtype);
  call.bind(name, given, slot, Access::write);
  return nb::borrow(given);
}

enum class Operation : std::uint8_t { attend, schedule, map_blocks };

nb::object run(Operation operation, Topology topology, const Kernel* kernel, nb::handle q,
               nb::handle k, nb::handle v, const nb::dict& keywords) try {
  Options options;
  Arguments& a = options.arguments;
  Call call("q", q, a.q);
  if (kernel != nullptr && is_quantised(*kernel->shape().kv_dtype)) {
    options.kv_dtype = kernel->shape().kv_dtype;
  }
  read_options(keywords, options, call, operation == Operation::map_blocks);
  if (options.index_block < 1 && options.index_block)
    refuse("index_block", "is {}; it must be at least 1", *options.index_block);
  const Access keys = a.k_new && topology == Topology::paged ? Access::update : Access::read;
  call.bind_cache("k", k, a.k, keys, options.kv_dtype);
  call.bind_cache("v", v, a.v, keys, options.kv_dtype);
  const Access rows = a.cu_seqlens_q ? Access::write_some : Access::write;
  if (options.out.is_valid()) call.bind("out", options.out, a.out, rows);
  if (options.lse.is_valid()) call.bind("lse", options.lse, a.lse, rows);
  const Shape inferred = shape_for(topology, a);
  if (options.any_page_size && topology != Topology::paged) {
    refuse("any_page_size", "is given, but it needs the paged topology");
  }

  const Shape shape =
      kernel != nullptr ? kernel->shape() : normalize(with_keywords(inferred, options), a.q.dtype);
  const bool attends = operation == Operation::attend;
  nb::object result = attends ? results(shape, options, call) : nb::none();
  const auto use = [&](const Kernel& found) {
    if (attends) return launch(found, a, call);
    if (operation == Operation::map_blocks) {
      return call.run([&](Stream stream) { without_gil([&] { found.map_blocks(a, stream); }); });
    }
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

void map_blocks(Topology topology, nb::handle q, nb::handle k, nb::handle v,
                const nb::dict& keywords) {
  run(Operation::map_blocks, topology, nullptr, q, k, v, keywords);
}

nb::object merge(nb::handle out_a, nb::handle lse_a, nb::handle out_b, nb::handle lse_b,
                 nb::handle out, nb::handle lse) {
  MergeArguments a;
  Call call("out_a", out_a, a.out_a);
  call.bind("lse_a", lse_a, a.lse_a);
  call.bind("out_b", out_b, a.out_b);
  call.bind("lse_b", lse_b, a.lse_b);
  const DType dtype = a.out_a.dtype;

  nb::object merged = nb::make_tuple(result_in(call, "out", out, a.out, a.out_a, dtype),
                                     result_in(call, "lse", lse, a.lse, a.lse_a, DType::fp32));
  call.run([&](Stream stream) {
    without_gil([&] { get_merge_kernel(dtype, {.device = a.out_a.device}).launch(a, stream); });
  });
  return merged;
}

nb::object quantize(nb::handle x, nb::handle scale, nb::handle hadamard, nb::handle out) {
  QuantizeArguments a{.hadamard = to_flag("hadamard", hadamard)};
  Call call("x", x, a.x);
  call.bind_scale("scale", scale, a.scale);
  nb::object result = result_in(call, "out", out, a.out, a.x, DType::fp8);
  call.run([&](Stream stream) {
    without_gil([&] { get_quantize_kernel(a.x.dtype, {.device = a.x.device}).launch(a, stream); });
  });
  return result;
}

void write_cache(nb::handle k, nb::handle v, nb::handle k_cache, nb::handle v_cache,
                 const nb::dict& keywords) {
  const auto keyword = [&](const char* name) { return keywords.get(name, nb::none()); };
  WriteArguments a;
  Call call("k", k, a.k);
  call.bind("v", v, a.v);
  const std::optional<DType> format = read_kv_dtype(keyword("kv_dtype"));
  call.bind_cache("k_cache", k_cache, a.k_cache, Access::update, format);
  call.bind_cache("v_cache", v_cache, a.v_cache, Access::update, format);
  call.bind("slots", keyword("slots"), a.slots);
  call.bind_scale("k_scale", keyword("k_scale"), a.k_scale);
  call.bind_scale("v_scale", keyword("v_scale"), a.v_scale);
  for (const auto& [name, slot] : {std::pair{"k_group_scales", &a.k_group_scales},
                                   {"v_group_scales", &a.v_group_scales},
                                   {"k_tail", &a.k_tail},
                                   {"v_tail", &a.v_tail}}) {
    if (!keyword(name).is_none()) call.bind(name, keyword(name), *slot, Access::update);
  }
  Shape shape = shape_for(a);
  if (to_flag("any_page_size", keywords["any_page_size"])) shape.page_size = whole_sequence;
  const WriteKernel kernel = find_for_pages(shape, a.k_cache, [&](const Shape& wanted) {
    return get_write_kernel(wanted, a.k.dtype, {.device = a.k.device});
  });
  call.run([&](Stream stream) { without_gil([&] { kernel.launch(a, stream); }); });
}

}  // namespace kiln::python
