// Each rule mirrors a back end in python/kiln, down to the texts of its variants. tests/engines
// compares it with what that back end records.
#include "lib/models/engines.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/fail.h"
#include "base/text.h"

namespace kiln::warm {
namespace {

using Layers = std::span<const Attention>;
using Requests = std::vector<KernelRequest>;
using Role = Attention::Role;

KernelRequest on(Topology topology, Shape shape) {
  shape.topology = topology;
  return {shape};
}

KernelRequest on(Topology topology, Shape shape, Mask mask, VariantSource variant) {
  shape.mask = mask;
  shape.variant = Variant(std::move(variant));
  return on(topology, shape);
}

KernelRequest writer_of(const Shape& shape) {
  KernelRequest request = on(Topology::paged, shape);
  request.write_cache = true;
  return request;
}

/// As it attends to its cache, which for latent attention holds the latent itself.
Shape cached(const Attention& layer, const KvFormat& format) {
  Shape shape = layer.shape;
  shape.kv_dtype = format.kv_dtype;
  shape.scale_dtype = format.scale_dtype;
  shape.scale_group = format.scale_group;
  if (format.latent_alone && layer.sparse == Sparse::slots) {  // DeepSeek V4's record.
    shape.scale_dtype = DType::ue8m0;
    shape.scale_group = 64;
    shape.kv_tail = layer.latent_rope;
    return shape;
  }
  if (layer.latent == 0) {
    if (format.latent_alone) reject("the format {} is for latent attention (MLA)", format.name);
    return shape;
  }
  shape.kv_heads = 1;
  shape.head_dim = layer.latent + layer.latent_rope;
  shape.v_head_dim = layer.latent;
  if (format.latent_alone) shape.kv_tail = layer.latent_rope;
  return shape;
}

Shape listing(Shape shape, Sparse sparse, std::int64_t index_block, Mask mask) {
  shape.sparse = sparse;
  shape.index_block = index_block;
  shape.mask = sparse == Sparse::slots ? Mask::full : mask;
  return shape;
}

VariantSource in_chunks() {
  return {.first_key = "q_pos / chunk * chunk", .parameters = {{"chunk", DType::int32}}};
}

/// The engines leave a back end only the lists of latent attention.
bool lists_latents(const Attention& layer, std::string_view engine) {
  if (layer.sparse == Sparse::slots) {
    reject(
        "its keys are compressed, as in DeepSeek V4, which {} serves only with kernels of its own",
        engine);
  }
  return layer.latent != 0 && layer.sparse == Sparse::keys;
}

Requests plain_kernels(Layers layers, const KvFormat& format, Doubts& doubts) {
  Requests all;
  for (const Attention& layer : layers) {
    const Topology topology = layer.role == Role::decoder ? Topology::paged : Topology::varlen;
    // A prefill expands latent keys.
    if (layer.latent != 0) all.push_back(on(Topology::varlen, layer.shape));
    const Shape shape = cached(layer, topology == Topology::paged ? format : KvFormat{});
    all.push_back(on(topology, shape));
    if (layer.sparse != Sparse::none)
      all.push_back(on(topology, listing(shape, layer.sparse, layer.index_block, shape.mask)));
    if (!layer.chunked) continue;
    // No mask of Kiln's has chunks, so an engine needs a variant, or cuts its sequences.
    all.push_back(on(topology, shape, shape.mask, in_chunks()));
    doubts.warn(
        fmt::format("attention_chunk_size confines some layers to chunks, which are prewarmed as "
                    "causal and with the variant {}; "
                    "if the engine has another text, give it with --variant",
                    all.back().shape.variant.json()));
  }
  return all;
}

Requests vllm_latent_kernels(const Attention& layer, const KvFormat& format) {
  Shape shape = cached(layer, format), written = shape, whole = layer.shape;
  const bool sparse = lists_latents(layer, "vLLM");
  if (sparse) shape.page_size = written.page_size = 64;
  // The two parts of a key come apart, and are written as a key and a value.
  if (!format.latent_alone && layer.latent_rope != 0) written.head_dim = layer.latent_rope;
  if (sparse)
    return {on(Topology::paged, listing(shape, Sparse::keys, 1, Mask::full)), writer_of(written)};
  whole.mask = Mask::full;  // For each chunk of a prefill's context.
  return {on(Topology::paged, shape), writer_of(written), on(Topology::varlen, layer.shape),
          on(Topology::varlen, whole)};
}

Requests vllm_kernels(Layers layers, const KvFormat& format, Doubts& /*doubts*/) {
  const VariantSource spans{
      .first_key =
          "int start = spans[q_start + q_idx][0];"
          " return start < 0 ? q_pos - reach : clamp(start, q_pos - most, q_pos - reach);",
      .last_key = "max(q_pos, spans[q_start + q_idx][1])",
      .parameters = {
          {"spans", DType::int32, "**"}, {"reach", DType::int32}, {"most", DType::int32}}};
  Requests all;
  for (const Attention& layer : layers) {
    if (lists_latents(layer, "vLLM") || layer.latent != 0) {
      std::ranges::move(vllm_latent_kernels(layer, format), std::back_inserter(all));
    } else if (layer.role == Role::encoder) {
      all.push_back(on(Topology::varlen, layer.shape));
    } else {
      const Shape shape = cached(layer, format);
      all.insert(all.end(), {on(Topology::paged, shape), writer_of(shape)});
      if (layer.image_spans) all.push_back(on(Topology::paged, shape, Mask::full, spans));
    }
  }
  return all;
}

/// Layers with and without windows share vLLM's pool, whose pages all have the same bytes. A layer
/// that caches less gets a longer page if that fills one exactly, and otherwise padding.
std::int64_t vllm_page_size(std::int64_t usual, const Shape& layer,
                            std::span<const KernelRequest> model, std::int64_t ranks) {
  const auto width = [&](const Shape& s) {  // In doubles, since no size has been checked yet.
    const std::int64_t scales = s.scale_dtype && s.scale_group == 0 ? 2 * sizeof(float) : 0;
    const std::int64_t record = s.head_dim + (s.v_head_dim != 0 ? s.v_head_dim : s.head_dim);
    return double(std::max<std::int64_t>(s.kv_heads / ranks, 1)) * double(record + scales);
  };
  double widest = 0;
  std::set<bool> windows;
  for (const KernelRequest& kernel : model) {
    if (kernel.shape.topology != Topology::paged || kernel.write_cache) continue;
    widest = std::max(widest, width(kernel.shape));
    if (!kernel.shape.variant) windows.insert(kernel.shape.mask == Mask::window);
  }
  const double longer = double(usual) * widest / width(layer);
  const bool fills = std::fmod(widest, width(layer)) == 0 && std::abs(longer) < INT32_MAX;
  return windows.size() > 1 && fills ? std::int64_t(longer) : usual;
}

Requests sglang_kernels(Layers layers, const KvFormat& format, Doubts& /*doubts*/) {
  const VariantSource spans{.last_key = "q_pos + ahead[q_start + q_idx]",
                            .parameters = {{"ahead", DType::int32, "*"}}};
  // Whether SGLang heeds such a model's window depends on its class: Mistral's and Phi-3's do not.
  const bool all_slide = std::ranges::all_of(
      layers, [](const Attention& layer) { return layer.shape.mask == Mask::window; });
  Requests all;
  for (const Attention& layer : layers) {
    Shape shape = cached(layer, format);
    if (lists_latents(layer, "SGLang")) shape = listing(shape, Sparse::slots, 1, Mask::full);
    if (layer.latent != 0) all.push_back(on(Topology::varlen, layer.shape));
    all.push_back(layer.chunked ? on(Topology::paged, shape, shape.mask, in_chunks())
                                : on(Topology::paged, shape));
    if (all_slide && layer.role == Role::decoder) {
      all.push_back(all.back());
      all.back().shape.mask = Mask::causal;
    }
    if (!layer.image_spans) continue;
    all.push_back(
        on(Topology::paged, shape, shape.mask == Mask::window ? shape.mask : Mask::full, spans));
  }
  return all;
}

Requests transformers_kernels(Layers layers, const KvFormat& format, Doubts& doubts) {
  if (!format.name.empty()) reject("transformers has no cache of the format {}", format.name);
  if (std::ranges::any_of(layers,
                          [](const Attention& layer) { return layer.sparse != Sparse::none; })) {
    doubts.warn(
        "layers with an indexer bring masks of their own, whose kernels are not listed; "
        "KILN_RECORD shows them");
  }
  const VariantSource runs{
      .first_key = "first[b][q_idx]",
      .last_key = "last[b][q_idx]",
      .parameters = {{"first", DType::int64, "**"}, {"last", DType::int64, "**"}}};
  VariantSource holes = runs;
  holes.mask = "seen[b][kv_idx]";
  holes.parameters.push_back({"seen", DType::boolean, "**"});
  const VariantSource ring{.first_key = "kv_len + q_idx - reach",
                           .parameters = {{"reach", DType::int32}}};
  const bool batches = std::ranges::all_of(
      layers, [](const Attention& layer) { return layer.role == Role::decoder && !layer.chunked; });

  Requests all;
  for (const Attention& layer : layers) {
    const Shape& shape = layer.shape;
    if (!layer.chunked) all.push_back(on(Topology::dense, shape));
    all.insert(all.end(), {on(Topology::dense, shape, Mask::full, runs),
                           on(Topology::dense, shape, Mask::full, holes)});
    if (!batches) continue;
    if (layer.latent != 0) {
      all.push_back(on(Topology::varlen, shape));
    } else if (shape.mask == Mask::window) {
      all.insert(all.end(),
                 {on(Topology::paged, shape, Mask::full, ring), writer_of(shape), {.merge = true}});
    } else {
      all.insert(all.end(), {on(Topology::paged, shape), writer_of(shape)});
    }
  }
  return all;
}

constexpr std::int64_t usual_page = ShapeChoices::default_page_size;
constexpr auto engines =
    std::to_array<Engine>({{"", plain_kernels, usual_page, usual_page},
                           {"vllm", vllm_kernels, 16, 128, true, vllm_page_size},
                           {"sglang", sglang_kernels, 1, 1, true},
                           {"transformers", transformers_kernels, 256, 256}});

constexpr auto formats =
    std::to_array<KvFormat>({{""},
                             {"fp8_per_token_head", DType::fp8, DType::fp32},
                             {"int8_per_token_head", DType::int8, DType::fp32},
                             {"nvfp4", DType::fp4, DType::fp8, 16},
                             {"fp4_mx_block16", DType::fp4, DType::ue8m0, 16},
                             {"fp8_ds_mla", DType::fp8, DType::fp32, 128, true}});

}  // namespace

const KvFormat& kv_format_named(std::string_view name) {
  const auto* found = std::ranges::find(formats, lowered(name), &KvFormat::name);
  if (found != formats.end()) return *found;
  std::vector<std::string_view> names;
  for (const KvFormat& format : std::span(formats).subspan(1)) names.push_back(format.name);
  reject("kv_format is '{:.80}'; use one of {}, or for plain FP8 give kv_dtype", name,
         fmt::join(names, ", "));
}

const Engine& engine_named(std::string_view name) {
  const auto* found = std::ranges::find(engines, lowered(name), &Engine::name);
  if (found == engines.end())
    reject("the engine is '{:.80}'; use vllm, sglang or transformers", name);
  return *found;
}

}  // namespace kiln::warm
