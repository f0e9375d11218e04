#include "cli/run_flags.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "base/fail.h"
#include "base/shape_fields.h"
#include "base/stored_row.h"
#include "base/text.h"
#include "kiln/dispatch.h"
#include "reference/meaning.h"

namespace kiln::cli {
namespace {

using reference::GivenValue;
using reference::Lengths;
using reference::Workload;

Window window_of(const RunFlags& flags) {
  if (flags.given.mask != Mask::window) return {-1, flags.given.mask == Mask::causal ? 0 : -1};
  const Window usual = Workload{}.window;
  return {flags.window_left.value_or(usual.left), flags.window_right.value_or(usual.right)};
}

bool has_scales(const Shape& shape) { return is_quantised(*shape.kv_dtype) || shape.out_dtype; }

void refuse_unused(const RunFlags& f, const Shape& shape) {
  const auto needs = [](bool given, const char* flag, bool holds, const char* what) {
    if (given && !holds) reject("{} {}", flag, what);
  };
  const bool dense = shape.topology == Topology::dense, has_rope = shape.rope != Rope::none;
  needs(f.window_left || f.window_right, "--window-left and --window-right",
        shape.mask == Mask::window, "need --mask window");
  needs(f.append, "--append", shape.topology == Topology::paged, "needs --topology paged");
  needs(f.by_slot, "--by-slot", f.append && !has_rope && !f.scale_tensors,
        "needs --append, and cannot go with --rope or --scale-tensors");
  needs(f.schedule || !f.shared_keys.empty(), "--schedule and --shared-keys",
        shape.topology == Topology::paged, "need --topology paged");
  needs(!f.shared_with.empty(), "--shared-with", !f.shared_keys.empty(), "needs --shared-keys");
  needs(f.padding != 0 || f.index_dtype, "--padding and --index-dtype", !dense,
        "need --topology varlen or paged");
  needs(f.zero_padding, "--zero-padding", f.padding != 0, "needs --padding");
  needs(!f.values.empty(), "--value", bool(shape.variant), "needs --variant");
  needs(f.cap.has_value(), "--cap", shape.softcap, "needs --softcap");
  needs(f.rope_dim || f.rope_dtype, "--rope-dim and --rope-dtype", has_rope, "need --rope");
  needs(f.rope_dim.has_value(), "--rope-dim",
        f.rope_dim.value_or(0) % 2 == 0 && f.rope_dim <= shape.head_dim,
        "must be even, and at most --head-dim");
  needs(f.rope_dtype.has_value(), "--rope-dtype",
        f.rope_dtype == DType::fp32 || f.rope_dtype == f.dtype, "must be fp32, or as --dtype");
  needs(f.index_dtype.has_value(), "--index-dtype",
        f.index_dtype == DType::int32 || f.index_dtype == DType::int64, "must be int32 or int64");
  needs(f.sink_dtype.has_value(), "--sink-dtype", shape.sinks && f.sink_dtype <= DType::bf16,
        "needs --sinks, and must be fp32, fp16 or bf16");
  needs(f.indirect, "--indirect", !dense, "needs --topology varlen or paged");
  needs(f.scale_tensors, "--scale-tensors", has_scales(shape), "needs FP8 keys, or an FP8 result");
  needs(f.latent, "--latent", shape.v_head_dim <= shape.head_dim && !(has_rope && f.append),
        "needs a --v-head-dim of at most --head-dim, and no append with RoPE");
  needs(f.split_q, "--split-q", shape.v_head_dim < shape.head_dim,
        "needs a --v-head-dim under --head-dim");
  const bool listed = shape.sparse != Sparse::none, blocks = shape.sparse == Sparse::blocks;
  needs(f.entries || f.extra_entries || f.list_heads || f.untidy || f.index_lens,
        "--entries, --extra-entries, --list-heads, --untidy and --index-lens", listed,
        "need --sparse");
  needs(f.list_heads.has_value(), "--list-heads", shape.q_heads % f.list_heads.value_or(1) == 0,
        "must divide --q-heads");
  needs(f.query_block.has_value(), "--query-block", blocks, "needs --sparse blocks");
  needs(f.map_blocks, "--map-blocks", blocks && shape.variant.has_mask(),
        "needs --sparse blocks, and a --variant with a mask");
  needs(f.extra_entries.has_value(), "--extra-entries", !blocks || !shape.variant.has_mask(),
        "would list blocks that the variant's mask is not applied to; use --map-blocks");
  needs(f.schedule, "--schedule", !listed, "cannot go with --sparse");
  needs(f.append || f.padding != 0 || f.indirect || !f.shared_keys.empty(),
        "--append, --padding, --indirect and --shared-keys", shape.sparse != Sparse::slots,
        "need sequences, which --sparse slots lacks");
}

std::vector<reference::Prefix> prefixes_of(const RunFlags& flags, std::int64_t batch) {
  const auto entry = [&](const char* flag, const std::vector<std::int64_t>& list, std::int64_t s) {
    if (list.size() > 1 && std::ssize(list) != batch) {
      reject("{} has {} entries, but there are {} sequences", flag, list.size(), batch);
    }
    return list.empty() ? 0 : list[s % std::ssize(list)];
  };
  std::vector<reference::Prefix> prefixes;
  for (std::int64_t s = 0; s < batch && !flags.shared_keys.empty(); ++s) {
    const std::int64_t other = entry("--shared-with", flags.shared_with, s);
    if (other > s) reject("--shared-with gives sequence {} a later one, {}", s, other);
    prefixes.push_back({other, entry("--shared-keys", flags.shared_keys, s)});
  }
  return prefixes;
}

reference::ListSizes lists_of(const RunFlags& f) {
  const reference::ListSizes usual;
  return {f.entries.value_or(usual.entries),
          f.list_heads.value_or(usual.heads),
          f.query_block.value_or(usual.query_block),
          f.extra_entries.value_or(0),
          f.untidy,
          f.index_lens,
          f.map_blocks};
}

void flatten(const nlohmann::json& json, std::size_t axis, GivenValue& to) {
  if (axis == to.extents.size() && (json.is_number() || json.is_boolean())) {
    to.numbers.push_back(json.is_boolean() ? double(json.get<bool>()) : json.get<double>());
    return;
  }
  if (axis == to.extents.size() || !json.is_array() || std::ssize(json) != to.extents[axis]) {
    reject("--value {} must hold numbers, in rows of one length", to.name);
  }
  for (const nlohmann::json& item : json) flatten(item, axis + 1, to);
}

}  // namespace

std::vector<Sizes> sizes_of(const RunFlags& flags) {
  refuse_unused(flags, flags.shape());
  const std::vector<std::int64_t> keys =
      flags.seq.empty() ? std::vector<std::int64_t>{1024} : flags.seq;
  const std::vector<std::int64_t>& queries = flags.q_len.empty() ? keys : flags.q_len;
  const std::size_t count = std::max(keys.size(), queries.size());
  for (const auto& [flag, lengths] : {std::pair{"--seq", &keys}, {"--q-len", &queries}}) {
    if (*lengths == std::vector<std::int64_t>{0}) {
      reject("{} is '0'; it must be from 1 to {}, or one of a list", flag, INT32_MAX);
    }
    if (lengths->size() != 1 && lengths->size() != count) {
      reject("--seq has {} lengths, and --q-len has {}", keys.size(), queries.size());
    }
  }
  const reference::ListSizes lists = lists_of(flags);
  const bool drawn = flags.given.sparse != Sparse::none && !lists.mapped;
  const std::int64_t entries = drawn ? lists.entries + lists.extra_entries : 0;
  std::vector<Sizes> all;
  for (std::size_t i = 0; i < count; ++i) {
    const Lengths lengths{queries[i % queries.size()], keys[i % keys.size()]};
    if (flags.append && lengths.q > lengths.kv) {
      reject("--q-len is {}, but --append puts a key for each query among the {} of --seq",
             lengths.q, lengths.kv);
    }
    if (flags.given.topology == Topology::dense && i > 0 && lengths != all[0].lengths) {
      reject("the lengths of --seq or --q-len differ, which needs --topology varlen or paged");
    }
    all.push_back({flags.batch, lengths, window_of(flags), flags.num_splits, entries, lists.heads,
                   flags.latent});
  }
  return all;
}

Workload workload_of(const RunFlags& f) {
  Workload w{.shape = f.shape(),
             .dtype = f.dtype,
             .append = f.append,
             .by_slot = f.by_slot,
             .scheduled = f.schedule,
             .window = window_of(f),
             .softcap = f.cap.value_or(Workload{}.softcap),
             .rope_dim = f.rope_dim.value_or(0),
             .rope_in_fp32 = f.rope_dtype.value_or(DType::fp32) == DType::fp32,
             .scale_tensors = f.scale_tensors,
             .layout = f.layout,
             .index_dtype = f.index_dtype.value_or(DType::int32),
             .seed = f.seed,
             .num_splits = f.num_splits,
             .batch_invariant = f.batch_invariant,
             .lse = !f.no_lse,
             .out_in_fp16 = f.given.out_dtype == DType::fp16,
             .padding = f.padding,
             .zero_padding = f.zero_padding,
             .indirect = f.indirect,
             .sink_dtype = f.sink_dtype.value_or(DType::fp32),
             .latent = f.latent,
             .split_q = f.split_q,
             .lists = lists_of(f),
             .values = f.values,
             .meaning = reference::meaning_of(f.given.variant)};
  const std::vector<Sizes> listed = sizes_of(f);
  for (std::int64_t i = 0; i < f.batch; ++i) {
    for (const Sizes& sizes : listed) w.sequences.push_back(sizes.lengths);
  }
  w.prefixes = prefixes_of(f, std::ssize(w.sequences));
  return w;
}

std::string run_line(const Workload& w, const KernelOptions& kernel, std::int64_t rows) {
  const Shape shape = normalize(w.shape, w.dtype);
  std::string line =
      "kiln run " + request_flags({shape, w.dtype, kernel.target, kernel.prefill, kernel.decode});
  const auto add = [&]<class T>(bool wanted, const char* flag, const T& value) {
    if (wanted) line += fmt::format(" --{}", flag);
    if (wanted && !std::is_same_v<T, bool>) line += " " + shell_word(fmt::to_string(value));
  };

  const Lengths& first = w.sequences.front();
  const bool alike = first.q > 0 && first.kv > 0 &&
                     std::ranges::count(w.sequences, first) == std::ssize(w.sequences);
  const auto sequences = std::span(w.sequences).first(alike ? 1 : w.sequences.size());
  const auto listed = [](const auto& items, auto member) {
    std::vector<std::int64_t> all(items.size());
    std::ranges::transform(items, all.begin(), member);
    return fmt::to_string(fmt::join(all, ","));
  };
  const bool window = shape.mask == Mask::window, has_rope = shape.rope != Rope::none;
  add(alike && w.sequences.size() > 1, "batch", w.sequences.size());
  add(true, "seq", listed(sequences, &Lengths::kv));
  add(true, "q-len", listed(sequences, &Lengths::q));
  add(window, "window-left", w.window.left);
  add(window, "window-right", w.window.right);
  add(w.append, "append", true);
  add(w.writes_by_slot(), "by-slot", true);
  add(!w.prefixes.empty(), "shared-keys", listed(w.prefixes, &reference::Prefix::keys));
  add(!w.prefixes.empty(), "shared-with", listed(w.prefixes, &reference::Prefix::sequence));
  add(w.scheduled, "schedule", true);
  add(w.num_splits != 0, "num-splits", w.num_splits);
  add(w.batch_invariant, "batch-invariant", true);
  add(shape.softcap, "cap", w.softcap);
  add(has_rope && w.rope_dim != 0, "rope-dim", w.rope_dim);
  add(has_rope && !w.rope_in_fp32, "rope-dtype", name(w.dtype));
  add(w.scale_tensors && has_scales(shape), "scale-tensors", true);
  add(w.layout != reference::Layout::contiguous, "layout", layout_names[std::size_t(w.layout)]);
  add(w.index_dtype != DType::int32 && shape.topology != Topology::dense, "index-dtype",
      name(w.index_dtype));
  add(!w.lse, "no-lse", true);
  add(w.out_in_fp16 && w.dtype == DType::fp8 && !shape.out_dtype, "out-dtype", "fp16");
  add(shape.sinks && w.sink_dtype != DType::fp32, "sink-dtype", name(w.sink_dtype));
  add(w.indirect, "indirect", true);
  add(w.latent, "latent", true);
  add(w.split_q, "split-q", true);
  if (const bool blocks = shape.sparse == Sparse::blocks; shape.sparse != Sparse::none) {
    const bool masks = blocks && shape.variant.has_mask();
    add(true, "entries", w.lists.entries);
    add(true, "list-heads", w.lists.heads);
    add(blocks, "query-block", w.lists.query_block);
    add(w.lists.extra_entries > 0 && !masks, "extra-entries", w.lists.extra_entries);
    add(w.lists.untidy, "untidy", true);
    add(w.lists.lengths, "index-lens", true);
    add(w.lists.mapped && masks, "map-blocks", true);
  }
  add(w.padding != 0, "padding", w.padding);
  add(w.zero_padding, "zero-padding", true);
  for (const auto& [called, numbers, extents, range] : w.values) {
    add(true, "value",
        range ? fmt::format("{}={}..{}", called, range->low, range->high)
              : fmt::format("{}={}", called, numbers.at(0)));
  }
  add(true, "seed", w.seed);
  add(true, "rows", rows);
  return line;
}

GivenValue parse_value(const std::string& text) {
  using Json = nlohmann::json;
  const auto [name, value] = cut(text, '=');
  const auto read = [&](std::string_view part) {
    const auto shallow = [](int depth, auto /*event*/, auto& /*parsed*/) {
      if (depth > Tensor::max_rank) reject("--value has more than {} axes", Tensor::max_rank);
      return true;
    };
    Json json = Json::parse(part, shallow, /*allow_exceptions=*/false);
    if (json.is_discarded()) {
      reject("--value is '{:.80}'; give NAME=3, NAME=[[1,0],[1,1]] or NAME=LOW..HIGH", text);
    }
    return json;
  };
  GivenValue given{std::string(name)};
  if (const std::size_t dots = value.find(".."); dots != std::string_view::npos) {
    flatten(read(value.substr(0, dots)), 0, given);
    flatten(read(value.substr(dots + 2)), 0, given);
    const GivenValue::Range range{given.numbers[0], given.numbers[1]};
    if (range.low > range.high) reject("--value {} has a range that ends below its start", name);
    return {.name = given.name, .range = range};
  }
  const Json json = read(value);
  for (const Json* part = &json; part->is_array() && !part->empty(); part = &part->front()) {
    given.extents.push_back(std::ssize(*part));
  }
  flatten(json, 0, given);
  return given;
}

}  // namespace kiln::cli
