#include "reference/sweep.h"

#include <random>

#include "reference/meaning.h"

namespace kiln::reference {
namespace {

class Dice {
 public:
  explicit Dice(int seed) : random_(seed) {}

  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + std::int64_t(random_() % std::uint64_t(high - low + 1));
  }
  bool one_in(int n) { return between(1, n) == 1; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 random_;
};

Workload draw_shape(int seed, Dice& dice) {
  using enum DType;
  constexpr auto types = std::to_array<std::pair<DType, DType>>(
      {{bf16, bf16}, {fp8, fp8}, {fp16, fp8}, {fp32, fp32}, {fp16, fp16}, {bf16, fp8}});
  constexpr std::array topologies{Topology::dense, Topology::varlen, Topology::paged};
  static_assert(types.size() * topologies.size() == sweep_period);
  Workload w;
  Shape& s = w.shape;
  s.topology = topologies[seed % 3];
  std::tie(w.dtype, s.kv_dtype) = types[seed / 3 % types.size()];
  s.kv_heads = dice.between(1, 3);
  s.q_heads = s.kv_heads * dice.pick({1, 2, 3, 5});
  s.head_dim = dice.pick({16, 32, 40, 50, 64, 64, 96, 128, 128, 160, 192, 256, 256, 320});
  s.v_head_dim = dice.one_in(5) ? dice.pick({24, 64, 128, 208}) : s.head_dim;
  if (s.topology == Topology::paged) {
    s.page_size = dice.pick<std::int64_t>({1, 5, 8, 16, 16, 24, 64, 256, whole_sequence});
  }
  s.mask = dice.pick({Mask::full, Mask::causal, Mask::window});
  s.softcap = dice.one_in(3);
  s.alibi = dice.one_in(3);
  s.sinks = dice.one_in(3);
  s.rope = dice.pick({Rope::none, Rope::none, Rope::neox, Rope::interleaved});
  if (seed % 7 == 3) s.out_dtype = fp8;
  if (s.kv_dtype != w.dtype && seed % 2 == 1) s.kv_dtype = seed % 4 == 1 ? fp8_e5m2 : fp8_e4m3fnuz;
  if (seed % 5 == 4) s.variant = sample_variant();
  w.meaning = meaning_of(s.variant);
  return w;
}

Workload draw_model(int seed, Dice& dice) {
  using enum DType;
  using enum Topology;
  const std::int64_t many = dice.pick({20, 32, 72}), few = dice.pick({1, 3, 8, 16});
  const std::array<Shape, model_period> kinds{{
      {.topology = paged,
       .q_heads = few,
       .kv_heads = 1,
       .head_dim = 576,
       .v_head_dim = 512,
       .page_size = dice.pick({16, 64})},
      {.topology = dense, .q_heads = 4, .kv_heads = 2, .head_dim = dice.pick({512, 512, 264, 576})},
      {.topology = paged,
       .q_heads = many,
       .kv_heads = 1,
       .head_dim = 576,
       .v_head_dim = 512,
       .page_size = 64,
       .kv_dtype = fp8,
       .sparse = Sparse::slots,
       .scale_dtype = fp32,
       .scale_group = 128,
       .kv_tail = 64},
      {.topology = paged,
       .q_heads = 2 * few,
       .kv_heads = 2,
       .head_dim = 128,
       .page_size = 16,
       .sparse = Sparse::keys,
       .index_block = dice.pick({4, 64, 128})},
      {.topology = varlen,
       .q_heads = 4,
       .kv_heads = 2,
       .head_dim = 64,
       .variant = sample_variant(),
       .sparse = Sparse::blocks,
       .index_block = 64},
      {.topology = paged,
       .q_heads = 4,
       .kv_heads = 2,
       .head_dim = dice.pick({80, 128}),
       .page_size = 16,
       .rope = dice.pick({Rope::none, Rope::neox}),
       .kv_dtype = dice.pick({int8, int8, fp8}),
       .scale_dtype = fp32},
      {.topology = paged,
       .q_heads = few,
       .kv_heads = 1,
       .head_dim = 512,
       .page_size = 8,
       .kv_dtype = fp8,
       .sparse = Sparse::slots,
       .scale_dtype = ue8m0,
       .scale_group = 64,
       .kv_tail = 64},
      {.topology = dice.pick({paged, paged, varlen}),
       .q_heads = 4,
       .kv_heads = 2,
       .head_dim = 128,
       .kv_dtype = fp4,
       .scale_dtype = fp8,
       .scale_group = 16},
      {.topology = dice.pick({dense, paged}),
       .q_heads = 4,
       .kv_heads = 2,
       .head_dim = 128,
       .sparse = Sparse::blocks,
       .index_block = 128},
      {.topology = dice.pick({dense, varlen}),
       .q_heads = many,
       .kv_heads = 1,
       .head_dim = 320,
       .v_head_dim = 256,
       .sparse = Sparse::keys},
      {.topology = paged,
       .q_heads = 6,
       .kv_heads = 2,
       .head_dim = 96,
       .v_head_dim = 64,
       .page_size = 5,
       .kv_dtype = fp8,
       .sparse = Sparse::blocks,
       .index_block = 24},
      {.topology = paged,
       .q_heads = many,
       .kv_heads = 1,
       .head_dim = 576,
       .v_head_dim = 512,
       .page_size = 1,
       .kv_dtype = dice.one_in(2) ? std::optional(fp8) : std::nullopt},
  }};
  Workload w{.shape = kinds[seed % model_period], .dtype = dice.pick({bf16, fp16})};
  Shape& s = w.shape;
  if (s.topology == paged && s.page_size == 0) s.page_size = 16;
  s.softcap = dice.one_in(4);
  s.sinks = dice.one_in(3);
  if (s.sparse != Sparse::slots) {
    s.mask = dice.pick({Mask::full, Mask::causal, Mask::causal, Mask::window});
    // Beside a sink, keys that are all far away can leave a result too small for fp16.
    s.alibi = dice.one_in(4) && !(s.sinks && s.sparse != Sparse::none);
  }
  s = normalize(s, w.dtype);
  w.meaning = meaning_of(s.variant);
  return w;
}

Workload with_model_options(Workload w, Dice& dice) {
  const Shape& s = w.shape;
  w.latent = s.head_dim > 256 && !dice.one_in(s.kv_heads == 1 ? 4 : 2);
  w.split_q = s.head_dim > s.v_head_dim && dice.one_in(2);
  const std::int64_t entries =
      std::max<std::int64_t>(dice.between(1, 300) / (s.index_block + 1), 2);
  w.lists = {
      .entries = entries,
      .heads = dice.pick<std::int64_t>({1, s.kv_heads, s.q_heads > 6 ? s.kv_heads : s.q_heads}),
      .query_block = dice.pick({16, 64, 100, 128}),
      .extra_entries = dice.one_in(2) ? dice.between(1, entries) : 0,
      .untidy = !dice.one_in(3),
      .lengths = dice.one_in(2),
      .mapped = dice.one_in(2)};
  w.scheduled &= s.sparse == Sparse::none;
  if (s.sparse == Sparse::slots) {
    w.append = w.indirect = w.zero_padding = false;
    w.padding = 0;
    w.prefixes.clear();
  }
  return w;
}

/// Bands that are wide, and so narrow that they leave keys between them, or are empty.
std::vector<GivenValue> draw_values(Dice& dice) {
  using Range = GivenValue::Range;
  const bool narrow = dice.one_in(3);
  return {{"gain", {0.75}},
          {"reach", {9}},
          {"masks", {dice.one_in(2) ? 1.0 : 0.0}},
          {.name = "back", .range = narrow ? Range{-1, 1} : Range{0, 200}},
          {.name = "ahead", .range = narrow ? Range{-1, 1} : Range{0, 8}}};
}

Workload draw_launch(Workload w, Dice& dice, std::int64_t most_queries) {
  const bool dense = w.shape.topology == Topology::dense;
  w.append = dice.one_in(2) && w.shape.topology == Topology::paged;
  w.sequences.resize(dice.between(1, 4));
  for (Lengths& lengths : w.sequences) {
    const int least = w.sequences.size() == 1 ? 1 : 0;
    lengths.q =
        dice.one_in(2) ? dice.between(1, most_queries) : dice.pick({least, 1, 1, 3, 16, 17});
    lengths.kv = dice.between(w.append ? lengths.q : least, 2 * most_queries + 100);
    if (dense) lengths = w.sequences.front();
  }
  w.window = {dice.pick({-1, 0, 5, 63, 130}), dice.pick({-1, 0, 0, 7, 70})};
  w.softcap = dice.pick({2.0F, 30.0F});
  w.rope_dim = dice.pick<std::int64_t>({0, 0, 6, 16});
  w.rope_in_fp32 = dice.one_in(2);
  w.scale_tensors = dice.one_in(2);
  w.layout = dice.pick({Layout::contiguous, Layout::heads_first, Layout::sliced});
  w.index_dtype = dice.pick({DType::int32, DType::int64});
  w.seed = dice.between(0, INT32_MAX);
  w.num_splits = dice.pick({0, 0, 1, 3, 8});
  w.batch_invariant = dice.one_in(4);
  w.lse = !dice.one_in(4);
  w.out_in_fp16 = dice.one_in(2);
  w.padding = dense ? 0 : dice.pick({0, 0, 1, 37});
  w.zero_padding = w.padding > 0 && dice.one_in(2);
  w.indirect = !dense && w.seed % 2 == 0;
  w.by_slot = w.seed % 5 < 2;
  w.sink_dtype = std::array{DType::fp32, DType::fp16, DType::bf16}[w.seed % 3];
  if (w.shape.variant) w.values = draw_values(dice);
  return w;
}

/// A server's step: decodes, drafts and turns on long contexts, some of which begin alike.
Workload with_step(Workload w, Dice& dice, std::int64_t most_queries) {
  const std::int64_t most_keys = 1000 + 4 * most_queries;
  const bool dense = w.shape.topology == Topology::dense,
             paged = w.shape.topology == Topology::paged;
  w.sequences.resize(dice.between(1, dense ? 2 : 3 + most_queries / 16));
  for (std::int64_t s = 0; Lengths & lengths : w.sequences) {
    lengths.q =
        dice.one_in(4) ? dice.between(1, most_queries) : dice.pick({s == 0 ? 1 : 0, 1, 1, 1, 4, 9});
    lengths.kv = lengths.q + dice.between(dice.one_in(5) ? 0 : most_keys / 2, most_keys);
    if (dense) lengths = w.sequences.front();
    if (paged)
      w.prefixes.push_back({dice.between(0, std::max<std::int64_t>(s - 1, 0)),
                            dice.pick<std::int64_t>({0, most_keys / 3, most_keys / 2, most_keys})});
    ++s;
  }
  w.scheduled = paged && !dice.one_in(4);
  w.window.left = dice.pick<std::int64_t>({-1, most_keys * 2 / 3, 2 * most_keys});
  w.scale_tensors = dice.one_in(8);
  w.batch_invariant = dice.one_in(8);
  w.num_splits = dice.one_in(8) ? 3 : 0;
  return w;
}

}  // namespace

std::vector<Workload> draw_workloads(int seed, std::int64_t most_queries) {
  Dice dice(seed);
  std::vector workloads(4, draw_shape(seed, dice));
  for (Workload& workload : workloads) workload = draw_launch(workload, dice, most_queries);
  workloads.back() = with_step(workloads.back(), dice, most_queries);
  return workloads;
}

std::vector<Workload> draw_model_workloads(int seed, std::int64_t most_queries) {
  Dice dice(seed);
  std::vector workloads(4, draw_model(seed, dice));
  // So many heads make up for fewer queries.
  if (workloads[0].shape.q_heads * workloads[0].shape.head_dim > 2048) most_queries /= 8;
  for (Workload& workload : workloads) workload = draw_launch(workload, dice, most_queries);
  workloads.back() = with_step(workloads.back(), dice, most_queries);
  for (Workload& workload : workloads) workload = with_model_options(workload, dice);
  return workloads;
}

Workload draw_step(Workload workload, int seed, std::int64_t most_queries) {
  Dice dice(seed);
  return with_step(std::move(workload), dice, most_queries);
}

Workload diagonal(Topology topology, std::vector<Lengths> sequences) {
  const bool paged = topology == Topology::paged;
  return {.shape = {.topology = topology,
                    .q_heads = 4,
                    .kv_heads = 1,
                    .head_dim = 8,
                    .page_size = paged ? 1 : 0,
                    .mask = Mask::window},
          .dtype = DType::fp16,
          .sequences = std::move(sequences),
          .append = paged,
          .window = {0, 0}};
}

Workload many_sequences(Topology topology, std::int64_t count) {
  Workload workload = diagonal(topology, std::vector<Lengths>(count, {1, 1}));
  workload.shape.q_heads = 1;
  return workload;
}

Workload many_tokens(Topology topology, std::int64_t count) {
  if (topology == Topology::dense) {
    return diagonal(topology, std::vector<Lengths>(16, {count / 16, count / 16}));
  }
  const std::int64_t third = count / 3, rest = count - 2 * third;
  return diagonal(topology, {{third, third}, {rest, rest}, {third, third}});
}

Workload many_heads(Topology topology, std::int64_t count, int group) {
  Workload workload = diagonal(topology, {{1, 1}});
  workload.shape.q_heads = count;
  workload.shape.kv_heads = count / group;
  return workload;
}

}  // namespace kiln::reference
