#include "reference/workload.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "reference/attention.h"
#include "reference/lists.h"
#include "reference/variant_values.h"

namespace kiln::reference {
namespace {

/// FP8 values are stored this much larger, and their scales undo it.
constexpr double fp8_gain = 16;
constexpr std::int64_t pool_size = 1 << 16;

/// Normal values of a type. Picking from these is many times faster than drawing and rounding.
template <DType Of, class Bits>
const std::vector<Bits>& pool() {
  static const std::vector<Bits> values = [] {
    std::vector<Bits> drawn(pool_size);
    std::mt19937_64 random;
    std::normal_distribution<double> normal(0, is_quantised(Of) ? fp8_gain : 1);
    generate({.data = drawn.data(), .dtype = Of, .rank = 1, .shape = {pool_size}, .strides = {1}},
             [&](const Index&) { return normal(random); });
    return drawn;
  }();
  return values;
}

class Maker {
 public:
  explicit Maker(const Workload& workload)
      : w_(workload), call_(workload.shape, workload.dtype), random_(workload.seed) {}

  Call make() && {
    call_.meaning = w_.meaning;
    call_.scheduled = w_.scheduled && is(Topology::paged) && shape_.sparse == Sparse::none;
    call_.by_slot = appends() && w_.writes_by_slot();
    a_.num_splits = w_.num_splits;
    a_.batch_invariant = w_.batch_invariant;
    make_variant_values(w_, random_, call_);
    make_queries();
    make_keys();
    make_scores();
    if (shape_.rope != Rope::none) make_rope_tables();
    if (call_.dtype == DType::fp8) a_.q_scale = make_scale(batch(), shape_.kv_heads);
    if (shape_.out_dtype) a_.out_scale = make_scale(1, 1);
    if (is_quantised(a_.k.dtype)) {
      a_.k_scale = make_scale(batch(), shape_.kv_heads);
      a_.v_scale = w_.latent ? a_.k_scale : make_scale(batch(), shape_.kv_heads);
    }
    return std::move(call_);
  }

 private:
  using Extents = std::vector<std::int64_t>;
  using Length = std::int64_t Lengths::*;

  std::int64_t batch() const { return std::ssize(w_.sequences); }
  bool is(Topology topology) const { return shape_.topology == topology; }
  bool pooled() const { return shape_.sparse == Sparse::slots; }
  bool appends() const { return w_.append && is(Topology::paged) && !pooled(); }
  double uniform(double low, double high) {
    return std::uniform_real_distribution(low, high)(random_);
  }

  std::int64_t longest(Length length) const {
    return batch() == 0 ? 0 : std::ranges::max(w_.sequences, {}, length).*length;
  }

  std::int64_t unused(Length length) const { return w_.indirect && length == &Lengths::kv ? 3 : 0; }

  /// The leading extents of q, or of dense and varlen keys.
  Extents token_extents(Length length) const {
    if (is(Topology::dense)) return {batch(), longest(length)};
    std::int64_t total = length == &Lengths::q && !pooled() ? w_.padding : 0;
    for (const Lengths& lengths : w_.sequences) total += lengths.*length + unused(length);
    return {total};
  }

  /// `[extents..., heads, dim]`, in the workload's layout.
  Tensor make_rows(DType dtype, Extents extents, std::int64_t heads, std::int64_t dim) {
    const int head_axis = int(extents.size());
    if (w_.layout == Layout::heads_first) {
      extents.insert(extents.end() - 1, heads);
      extents.push_back(dim);
      return transpose(call_.allocate(dtype, extents), head_axis - 1, head_axis);
    }
    const std::int64_t margin = w_.layout == Layout::sliced ? 1 : 0;
    // Rows that have scales need only be aligned for words.
    const std::int64_t edge = margin * (shape_.scale_dtype && is_quantised(dtype) ? 4 : 16);
    extents.insert(extents.end(), {heads + 2 * margin, dim + edge + 16 * margin});
    const Tensor whole = call_.allocate(dtype, extents);
    return slice(slice(whole, head_axis, margin, heads), head_axis + 1, edge, dim);
  }

  void randomise_row(const Tensor& tensor, const Index& index) {
    const auto pick_from = [&]<class Bits>(const std::vector<Bits>& values) {
      auto* row = static_cast<Bits*>(address(tensor, index));
      std::uint64_t picks = 0;  // One draw holds four.
      for (std::int64_t d = 0; d < tensor.shape[tensor.rank - 1]; ++d, picks /= pool_size) {
        if (d % 4 == 0) picks = random_();
        row[d] = values[picks % pool_size];
      }
    };
    switch (tensor.dtype) {
      case DType::fp32: return pick_from(pool<DType::fp32, float>());
      case DType::fp16: return pick_from(pool<DType::fp16, std::uint16_t>());
      case DType::bf16: return pick_from(pool<DType::bf16, std::uint16_t>());
      case DType::fp8_e5m2: return pick_from(pool<DType::fp8_e5m2, std::uint8_t>());
      case DType::fp8_e4m3fnuz: return pick_from(pool<DType::fp8_e4m3fnuz, std::uint8_t>());
      case DType::int8:
      case DType::fp4: return pick_from(pool<DType::int8, std::uint8_t>());
      default: return pick_from(pool<DType::fp8, std::uint8_t>());
    }
  }

  /// Its values are about `fp8_gain` if they are quantised.
  void randomise(const KvTensors& rows, const Index& index) {
    randomise_row(rows.elements.tensor, index);
    const auto draw = [&](const Tensor& part, double low, double high) {
      Index at = index;
      for (int last = part.rank - 1; part && at[last] < part.shape[last]; ++at[last])
        write(part, at, uniform(low, high));
    };
    const double gain = shape_.kv_dtype == DType::fp4 ? 6 : 1;
    draw(rows.scales.tensor, 0.4 * gain, 1.6 * gain);
    draw(rows.tail.tensor, -1.5 * fp8_gain, 1.5 * fp8_gain);
  }

  static Tensor first_columns(const Tensor& rows, std::int64_t count) {
    return count > 0 ? slice(rows, rows.rank - 1, 0, count) : Tensor{};
  }

  void make_stored(const Extents& extents, std::int64_t dim, Tensor& elements, Tensor& scales,
                   Tensor& tail) {
    const StoredRow row = stored_row(shape_, dim);
    elements = make_rows(*shape_.kv_dtype, extents, shape_.kv_heads, row.elements);
    if (row.scales > 0)
      scales = make_rows(*shape_.scale_dtype, extents, shape_.kv_heads, row.scales);
    if (row.tail > 0) tail = make_rows(call_.dtype, extents, shape_.kv_heads, row.tail);
  }

  Tensor make_random_rows(std::int64_t heads, std::int64_t dim) {
    const Tensor tensor = make_rows(call_.dtype, token_extents(&Lengths::q), heads, dim);
    for_each_index(slice(tensor, tensor.rank - 1, 0, 1),
                   [&](const Index& index) { randomise_row(tensor, index); });
    return tensor;
  }

  Tensor make_offsets(Length length) {
    const Tensor offsets = call_.allocate(w_.index_dtype, {batch() + 1});
    std::int64_t total = 0;
    generate(offsets, [&](const Index& i) {
      return total += i[0] > 0 ? w_.sequences[i[0] - 1].*length + unused(length) : 0;
    });
    return offsets;
  }

  void make_queries() {
    a_.q = make_random_rows(shape_.q_heads, w_.split_q ? shape_.v_head_dim : shape_.head_dim);
    if (w_.split_q)
      a_.q_tail = make_random_rows(shape_.q_heads, shape_.head_dim - shape_.v_head_dim);
    const DType half = w_.out_in_fp16 ? DType::fp16 : DType::bf16;
    a_.out = make_rows(shape_.out_dtype.value_or(call_.dtype == DType::fp8 ? half : call_.dtype),
                       token_extents(&Lengths::q), shape_.q_heads, shape_.v_head_dim);
    if (w_.lse) a_.lse = call_.allocate(DType::fp32, std::span(a_.q.shape).first(a_.q.rank - 1));
    const bool one_each = w_.padding == 0 && !w_.zero_padding &&
                          std::ranges::all_of(w_.sequences, [](auto s) { return s.q == 1; });
    if (is(Topology::varlen) || (is(Topology::paged) && !one_each && !pooled())) {
      a_.cu_seqlens_q = make_offsets(&Lengths::q);
      a_.zero_padding = {w_.zero_padding, w_.zero_padding && w_.lse};
    }
    if (shape_.mask == Mask::window) a_.window = w_.window;
  }

  void make_keys() {
    if (is(Topology::varlen)) a_.cu_seqlens_k = make_offsets(&Lengths::kv);
    if ((is(Topology::paged) && !pooled()) || (is(Topology::varlen) && w_.indirect)) {
      a_.cache_lens = for_each_sequence(
          [&](std::int64_t s) { return w_.sequences[s].kv - (appends() ? w_.sequences[s].q : 0); });
    }
    const Extents extents = pooled()              ? make_pools()
                            : is(Topology::paged) ? make_pages()
                                                  : token_extents(&Lengths::kv);
    make_stored(extents, shape_.head_dim, a_.k, a_.k_group_scales, a_.k_tail);
    if (w_.latent) {
      const StoredRow row = stored_row(shape_, shape_.v_head_dim);
      a_.v = first_columns(a_.k, row.elements);
      a_.v_group_scales = first_columns(a_.k_group_scales, row.scales);
      a_.v_tail = first_columns(a_.k_tail, row.tail);
    } else {
      make_stored(extents, shape_.v_head_dim, a_.v, a_.v_group_scales, a_.v_tail);
    }
    if (shape_.sparse != Sparse::none) make_lists(w_.lists, random_, call_);
    std::vector<bool> done;
    for (const Sequence& sequence : sequences_of(call_)) {
      if (!pooled()) done.clear();
      done.resize(sequence.kv_len);
      for_each_seen_key(sequence, [&](std::int64_t key) {
        if (done[key] || (appends() && key >= sequence.position(0))) return;
        done[key] = true;
        for (std::int64_t head = 0; head < shape_.kv_heads; ++head) {
          const Index index = key_index(call_, sequence, key, head);
          randomise(is_extra(call_, key) ? extra_keys_of(a_) : keys_of(a_), index);
          if (!w_.latent && !is_extra(call_, key)) randomise(values_of(a_), index);
        }
      });
    }
  }

  /// Some more than once.
  void for_each_seen_key(const Sequence& sequence, auto visit) const {
    if (a_.key_indices && !call_.mapped) {
      for (std::int64_t token = 0; token < sequence.q_len; ++token) {
        for (std::int64_t head = 0; head < shape_.q_heads;
             head += shape_.q_heads / w_.lists.heads) {
          std::ranges::for_each(attended_keys(call_, sequence, token, head), visit);
        }
      }
      return;
    }
    for (std::int64_t key = 0; const Keys& seen : seen_keys(sequence)) {
      for (key = std::max(key, seen.begin); key < seen.end; ++key) visit(key);
    }
  }

  /// Returns the leading extents of the first, which has room for all the sequences' keys.
  Extents make_pools() {
    const std::int64_t keys = token_extents(&Lengths::kv)[0];
    const std::int64_t size = shape_.page_size == whole_sequence ? 37 : shape_.page_size;
    if (w_.lists.extra_entries > 0) {
      make_stored({keys / 3 + 1, 3}, shape_.head_dim, a_.extra_k, a_.extra_k_group_scales,
                  a_.extra_k_tail);
    }
    return {keys / size + 1, size};
  }

  /// By any query, in the order of their first keys.
  std::vector<Keys> seen_keys(const Sequence& sequence) const {
    if (!call_.meaning) return {{first_unmasked(sequence), sequence.kv_len}};
    std::vector<Keys> seen(sequence.q_len);
    for (std::int64_t i = 0; i < sequence.q_len; ++i) seen[i] = visible_keys(call_, sequence, i);
    std::ranges::sort(seen, {}, &Keys::begin);
    return seen;
  }

  std::int64_t first_unmasked(const Sequence& sequence) const {
    return sequence.q_len == 0 ? sequence.kv_len : unmasked_keys(call_, sequence, 0).begin;
  }

  Tensor for_each_sequence(auto integer) {
    const Tensor vector = call_.allocate(w_.index_dtype, {batch()});
    generate(vector, [&](const Index& i) { return integer(i[0]); });
    return vector;
  }

  /// With every entry out of range.
  void make_table(std::int64_t width, bool whole) {
    Tensor& table = a_.block_table;
    if (w_.indirect) {
      table =
          transpose(call_.allocate(w_.index_dtype, {width + (whole ? 0 : 2), batch() + 2}), 0, 1);
      a_.table_rows = for_each_sequence([&](std::int64_t s) { return batch() - s; });
      if (!whole) a_.table_starts = for_each_sequence([](std::int64_t s) { return (s + 1) % 3; });
    } else {
      table = call_.allocate(w_.index_dtype, {batch(), width});
    }
    generate(table, [](const Index& i) { return i[1] % 2 == 0 ? INT32_MAX : -7; });
  }

  /// Returns the leading extents of the pool, which has one page that nobody owns.
  Extents make_pages() {
    if (appends()) {
      a_.k_new = make_random_rows(shape_.kv_heads, shape_.head_dim);
      a_.v_new = w_.latent ? first_columns(a_.k_new, shape_.v_head_dim)
                           : make_random_rows(shape_.kv_heads, shape_.v_head_dim);
    }
    const bool whole = shape_.page_size == whole_sequence;
    const std::int64_t size = whole ? longest(&Lengths::kv) + 1 : shape_.page_size;
    a_.k.shape[1] = size;  // From which `sequences_of` works out the table's capacity.
    make_table(whole ? 1 : (longest(&Lengths::kv) + size - 1) / size, whole);
    std::vector<Index> entries;
    for (const Sequence& s : sequences_of(call_)) {
      for (auto page = first_unmasked(s) / size; s.q_len > 0 && page * size < s.kv_len; ++page) {
        entries.push_back(table_index(call_, s, page));
      }
    }
    Extents pages(entries.size() + 1);
    std::iota(pages.begin(), pages.end(), 0);
    std::ranges::shuffle(pages, random_);
    for (std::size_t i = 0; i < entries.size(); ++i) {
      write(a_.block_table, entries[i], double(pages[i]));
    }
    share_prefixes(size);
    return {std::ssize(pages), size};
  }

  void share_prefixes(std::int64_t page_size) const {
    const std::vector<Sequence> all = sequences_of(call_);
    for (std::int64_t s = 0; s < std::ssize(w_.prefixes); ++s) {
      const Sequence &own = all[s], &other = all[w_.prefixes[s].sequence];
      const std::int64_t keys = std::min({w_.prefixes[s].keys, own.position(0), other.position(0)});
      for (auto page = std::max(first_unmasked(own), first_unmasked(other)) / page_size;
           own.q_len > 0 && other.q_len > 0 && page < keys / page_size; ++page) {
        write(a_.block_table, table_index(call_, own, page),
              read(a_.block_table, table_index(call_, other, page)));
      }
    }
  }

  Tensor make_floats(std::initializer_list<std::int64_t> extents, double low, double high,
                     DType dtype = DType::fp32) {
    const Tensor tensor = call_.allocate(dtype, extents);
    generate(tensor, [&](const Index&) { return uniform(low, high); });
    return tensor;
  }

  void make_scores() {
    if (shape_.softcap) a_.softcap = w_.softcap;
    if (shape_.alibi) a_.alibi_slopes = make_floats({shape_.q_heads}, 0, 0.1);
    if (shape_.sinks) a_.sinks = make_floats({shape_.q_heads}, -2, 4, w_.sink_dtype);
  }

  Scale make_scale(std::int64_t sequences, std::int64_t heads) {
    const double low = 0.6 / fp8_gain, high = 1.2 / fp8_gain;
    if (w_.scale_tensors)
      return {.tensor = make_floats({pooled() ? 1 : sequences, heads}, low, high)};
    return {float(uniform(low, high))};
  }

  void make_rope_tables() {
    const std::int64_t pairs = (w_.rope_dim != 0 ? w_.rope_dim : shape_.head_dim) / 2;
    const std::int64_t positions = std::max(longest(&Lengths::kv), longest(&Lengths::q) + 1);
    const DType dtype = w_.rope_in_fp32 ? DType::fp32 : call_.dtype;
    const auto angle = [&](const Index& i) {
      return double(i[0]) * std::pow(10000, -double(i[1]) / double(pairs));
    };
    a_.rope_cos = call_.allocate(dtype, {positions, pairs});
    a_.rope_sin = call_.allocate(dtype, {positions, pairs});
    generate(a_.rope_cos, [&](const Index& i) { return std::cos(angle(i)); });
    generate(a_.rope_sin, [&](const Index& i) { return std::sin(angle(i)); });
  }

  const Workload& w_;
  Call call_;
  const Shape& shape_ = call_.shape;
  Arguments& a_ = call_.arguments;
  std::mt19937_64 random_;
};

}  // namespace

Call make_call(const Workload& workload) { return Maker(workload).make(); }

}  // namespace kiln::reference
