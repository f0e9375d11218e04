#include "lib/manifest/choices.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/shape_fields.h"
#include "kiln/dispatch.h"
#include "lib/kernels/append.h"

namespace kiln::warm {
namespace {

/// Stops counting once it is past the limit.
std::size_t count_combinations(const ShapeChoices& choices) {
  std::size_t count = std::max<std::size_t>(choices.tp.size(), 1);
  const auto multiply = [&](ShapeField /*field*/, const auto& values) {
    if (!values.empty()) count = std::min(count * values.size(), PrewarmPlan::max_kernels + 1);
  };
  for_each_request_field(multiply, choices);
  return count;
}

void shard(Shape& shape, std::int64_t ranks) {
  if (shape.q_heads % ranks != 0) {
    reject("tp is {}, which does not divide the {} query heads", ranks, shape.q_heads);
  }
  shape.q_heads /= ranks;
  if (shape.kv_heads <= 0) return;
  if (shape.kv_heads % ranks != 0 && ranks % shape.kv_heads != 0) {
    reject("tp is {}, which neither divides the {} KV heads nor is a multiple of them", ranks,
           shape.kv_heads);
  }
  shape.kv_heads = std::max<std::int64_t>(shape.kv_heads / ranks, 1);
}

/// The merge, or else the quantize, that goes with a kernel.
KernelRequest shapeless_for(const KernelRequest& kernel, bool merge) {
  const DType wide = kernel.dtype == DType::fp8 ? DType::bf16 : kernel.dtype;
  return {.dtype = wide, .target = kernel.target, .merge = merge, .quantize = !merge};
}

/// `index` has a digit for each list of choices.
KernelRequest combination(const KernelRequest& base, const ShapeChoices& choices, std::size_t index,
                          const PageSize& page_size) {
  const auto choose = [&](ShapeField /*field*/, auto& value, const auto& values) {
    if (values.empty()) return;
    value = values[index % values.size()];
    index /= values.size();
  };
  KernelRequest kernel = loosened(base);
  for_each_request_field(choose, kernel, choices);
  if (!has_shape(kernel)) return shapeless_for(kernel, kernel.merge);

  Shape& shape = kernel.shape;
  std::int64_t ranks = 1;
  choose({}, ranks, choices.tp);
  kernel.write_cache |= choices.write_cache;
  if (ranks < 1) reject("tp is {}; it must be at least 1", ranks);
  if (kernel.write_cache) {
    kernel.prefill = kernel.decode = "";
  } else {
    shard(shape, ranks);
  }
  // An engine quantises only its cache.
  if (!choices.engine.empty() && shape.topology != Topology::paged) shape.kv_dtype.reset();
  if (!shape_has_decode(shape)) kernel.decode.clear();
  if (shape.topology != Topology::paged) {
    shape.page_size = 0;
  } else if (page_size) {
    shape.page_size = page_size(kernel, base.shape, ranks);
  } else if (shape.page_size == 0) {
    shape.page_size = ShapeChoices::default_page_size;
  }
  try {
    shape =
        kernel.write_cache ? written_shape(shape, kernel.dtype) : normalize(shape, kernel.dtype);
  } catch (const Error&) {
    return kernel;  // It fails by itself later, and does not take the others with it.
  }
  return kernel;
}

}  // namespace

KernelRequest base_for(const ShapeChoices& choices, const Shape& shape) {
  const ShapeChoices shapeless{.dtype = choices.dtype,
                               .target = choices.target,
                               .merge = choices.merge,
                               .quantize = choices.quantize};
  if (choices != shapeless || !(choices.merge || choices.quantize)) return {shape};
  return shapeless_for({}, choices.merge);
}

std::set<Topology> add_combinations(const std::vector<KernelRequest>& bases,
                                    const ShapeChoices& choices,
                                    std::vector<KernelRequest>& kernels,
                                    const PageSize& page_size) {
  const std::size_t count = count_combinations(choices);
  const std::size_t each = 1 + int(choices.merge) + int(choices.quantize);
  if (kernels.size() + bases.size() * count * each > PrewarmPlan::max_kernels) {
    reject("that is over the limit of {} kernels; prewarm them in parts", PrewarmPlan::max_kernels);
  }
  std::set<Topology> used;
  for (const KernelRequest& base : bases) {
    for (std::size_t index = 0; index < count; ++index) {
      kernels.push_back(combination(base, choices, index, page_size));
      used.insert(kernels.back().shape.topology);
      if (choices.merge) kernels.push_back(shapeless_for(kernels.back(), true));
      if (choices.quantize) kernels.push_back(shapeless_for(kernels.back(), false));
    }
  }
  return used;
}

void reject_unused_choices(const ShapeChoices& choices, const std::set<Topology>& used) {
  if (used.contains(Topology::paged)) return;
  if (std::ranges::any_of(choices.page_size, [](std::int64_t size) { return size != 0; })) {
    reject("a page_size is given, but no shape has the paged topology");
  }
  if (std::ranges::any_of(used, has_decode)) return;
  const auto forces = [](const auto& kernel) { return !kernel.empty() && kernel != no_decode; };
  if (std::ranges::any_of(choices.decode, forces)) {
    reject("a decode kernel is forced, but no shape has the dense or paged topology");
  }
}

std::vector<KernelRequest> without_repeats(const std::vector<KernelRequest>& kernels) {
  std::set<std::string> seen;
  std::vector<KernelRequest> distinct;
  for (const KernelRequest& kernel : kernels) {
    if (seen.insert(request_flags(kernel)).second) distinct.push_back(kernel);
  }
  return distinct;
}

}  // namespace kiln::warm
