// Each rule mirrors a back end in python/kiln, down to the texts of its variants. tests/engines
// compares it with what that back end records.
#include "lib/models/engines.h"

#include <algorithm>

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
Shape cached(const Attention& layer) {
  Shape shape = layer.shape;
  if (layer.latent == 0) return shape;
  shape.kv_heads = 1;
  shape.head_dim = layer.latent + layer.latent_rope;
  shape.v_head_dim = layer.latent;
  return shape;
}

Shape listed(const Attention& layer, Sparse sparse) {
  Shape shape = cached(layer);
  shape.sparse = sparse;
  shape.index_block = layer.index_block;
  if (sparse == Sparse::slots) shape.mask = Mask::full;
  return shape;
}

VariantSource in_chunks() {
  return {.first_key = "q_pos / chunk * chunk", .parameters = {{"chunk", DType::int32}}};
}

void refuse_latent(const Attention& layer, std::string_view engine) {
  if (layer.latent == 0) return;
  reject("kv_lora_rank asks for latent attention (MLA), which Kiln's back end for {} lacks",
         engine);
}

Requests plain_kernels(Layers layers, Doubts& doubts) {
  Requests all;
  for (const Attention& layer : layers) {
    const Topology topology = layer.role == Role::decoder ? Topology::paged : Topology::varlen;
    // A prefill expands latent keys.
    if (layer.latent != 0) all.push_back(on(Topology::varlen, layer.shape));
    all.push_back(on(topology, cached(layer)));
    if (layer.sparse != Sparse::none) all.push_back(on(topology, listed(layer, layer.sparse)));
    if (!layer.chunked) continue;
    // No mask of Kiln's has chunks, so an engine needs a variant, or cuts its sequences.
    all.push_back(on(topology, layer.shape, layer.shape.mask, in_chunks()));
    doubts.warn(
        fmt::format("attention_chunk_size confines some layers to chunks, which are prewarmed as "
                    "causal and with the variant {}; "
                    "if the engine has another text, give it with --variant",
                    all.back().shape.variant.json()));
  }
  return all;
}

Requests vllm_kernels(Layers layers, Doubts& /*doubts*/) {
  const VariantSource spans{
      .first_key =
          "int start = spans[q_start + q_idx][0];"
          " return start < 0 ? q_pos - reach : clamp(start, q_pos - most, q_pos - reach);",
      .last_key = "max(q_pos, spans[q_start + q_idx][1])",
      .parameters = {
          {"spans", DType::int32, "**"}, {"reach", DType::int32}, {"most", DType::int32}}};
  Requests all;
  for (const Attention& layer : layers) {
    refuse_latent(layer, "vLLM");
    if (layer.role == Role::encoder) {
      all.push_back(on(Topology::varlen, layer.shape));
      continue;
    }
    all.insert(all.end(), {on(Topology::paged, layer.shape), writer_of(layer.shape)});
    if (layer.image_spans) all.push_back(on(Topology::paged, layer.shape, Mask::full, spans));
  }
  return all;
}

Requests sglang_kernels(Layers layers, Doubts& /*doubts*/) {
  const VariantSource spans{.last_key = "q_pos + ahead[q_start + q_idx]",
                            .parameters = {{"ahead", DType::int32, "*"}}};
  Requests all;
  for (const Attention& layer : layers) {
    refuse_latent(layer, "SGLang");
    const Shape& shape = layer.shape;
    all.push_back(layer.chunked ? on(Topology::paged, shape, shape.mask, in_chunks())
                                : on(Topology::paged, shape));
    if (!layer.image_spans) continue;
    all.push_back(
        on(Topology::paged, shape, shape.mask == Mask::window ? shape.mask : Mask::full, spans));
  }
  return all;
}

Requests transformers_kernels(Layers layers, Doubts& doubts) {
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
constexpr auto engines = std::to_array<Engine>({{"", plain_kernels, usual_page, usual_page},
                                                {"vllm", vllm_kernels, 16, 128, true},
                                                {"sglang", sglang_kernels, 1, 1, true},
                                                {"transformers", transformers_kernels, 256, 256}});

}  // namespace

const Engine& engine_named(std::string_view name) {
  const auto* found = std::ranges::find(engines, lowered(name), &Engine::name);
  if (found == engines.end())
    reject("the engine is '{:.80}'; use vllm, sglang or transformers", name);
  return *found;
}

}  // namespace kiln::warm
