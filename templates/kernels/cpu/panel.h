// A few rows of a tile, small enough that their queries, scores and sums stay in the L1 cache.
//
// Scores always lie as [key][row], so softmax goes lane by lane. With fewer rows than lanes, a
// vector holds several keys, and a row has a lane for each.
#pragma once

#include "common/score.h"
#include "kernels/cpu/key_block.h"

namespace kiln::device::cpu {

/// Its steps are not inlined, since that would take half as long again to compile. Unless `p` is
/// restricted there, each store might change it, and none is vectorised.
template <class Config, class Products>
class Panel {
 public:
  using Keys = typename Config::Keys;
  using Block = typename Products::Block;
  static constexpr int rows = Products::rows;
  using Scores = float[Block::size][rows];
  static_assert(Config::rows % rows == 0 && Block::size % Products::key_step == 0);

  [[gnu::noinline]] void start(const Params& __restrict p, const Work<Config>& work,
                               int first_row) {
    products_.start([&](int r) { return work.q_row(p, first_row + r); });
    KILN_NO_UNROLL
    for (int r = 0; r < rows; ++r) {
      const Score<Config> score(p, work.owner(p, first_row + r));
      const KeyRange visible = work.visible(p, first_row + r);
      for (int lane = r; lane < span; lane += rows) {
        score_.set(lane, score);
        visible_.set(lane, visible);
        gain_[lane] = score.gain();
      }
    }
    needed_ = work.needed_by(p, first_row, rows);
    unmasked_ = work.unmasked(p, first_row, rows);
    for (auto& state : softmax_) state = {};
  }

  [[gnu::noinline]] void attend(const Params& __restrict p, const Keys& __restrict visited,
                                const Block& __restrict block, int first, Scores& scores,
                                KeyStream<Config>& __restrict stream) {
    // Only the keys that some row sees, so a causal diagonal wastes next to nothing.
    const KeyRange seen = needed_.from(first).within({0, block.count()});
    if (seen.size() == 0) return;
    const int skipped = seen.begin / Products::key_step * Products::key_step;
    const int first_slot = first + skipped, keys = seen.end - skipped;

    alignas(64) float rescale[span];
    products_.score(scores, block, skipped, keys, stream);
    Floats peak[vectors];
    const bool masked = keys % span_keys != 0 || !visited.covers(unmasked_, first_slot, keys);
    if constexpr (Score<Config>::linear) {
      find_peak(peak, scores, keys, [&](Floats& x, int j) { return x *= gain_of(j); });
    } else {
      adjust(p, visited, scores, first_slot, keys);
    }
    if (masked) mask(visited, scores, first_slot, keys);
    if (masked || !Score<Config>::linear)
      find_peak(peak, scores, keys, [](Floats x, int) { return x; });
    softmax_step(scores, keys, peak, rescale);
    products_.accumulate(scores, block, skipped, keys, rescale, stream);
  }

  [[gnu::noinline]] static void prefetch_results(const Params& p, const Work<Config>& work,
                                                 int first_row) {
    KILN_NO_UNROLL
    for (int row = first_row; row < min(first_row + rows, work.rows); ++row) {
      work.writer(p, row, {}, false).with_row([](auto* to, float /*factor*/) {
        prefetch_bytes<Config::v_head_dim * sizeof(*to)>(to);
      });
    }
  }

  [[gnu::noinline]] void store(const Params& __restrict p, const Work<Config>& work,
                               int first_row) const {
    products_.finish(min(rows, work.rows - first_row), [&](int r, const float* sums) {
      const auto& [row_max, row_sums] = softmax_[r / vector_floats];
      const Floats row_sum = join_every<rows>(row_sums, [](Floats a, Floats b) { return a + b; });
      const int lane = r % vector_floats;
      work.writer(p, first_row + r, {row_max[lane], row_sum[lane]}, true)
          .with_row([&](auto* to, float factor) { store_row<Config>(to, sums, factor); });
    });
  }

 private:
  // Softmax steps through the scores by a span: whole vectors, and whole keys.
  static constexpr int span = max(rows, vector_floats), span_keys = span / rows;
  static constexpr int vectors = span / vector_floats;
  static_assert(Products::key_step % span_keys == 0);

  /// Calls `visit(vector, j)`, where `j` is its place in its span.
  template <class Visit>
  KILN_FN static void for_each_vector(Scores& scores, int keys, Visit visit) {
    KILN_NO_UNROLL
    for (int key = 0; key < keys; key += span_keys) {
      KILN_UNROLL
      for (int j = 0; j < vectors; ++j) visit(vector_at(scores[key] + j * vector_floats), j);
    }
  }

  /// Calls `visit(score, lane, index of the key)`, in whole spans. Keys past the last repeat it.
  template <class Visit>
  KILN_FN static void for_each_score(const Keys& visited, Scores& scores, int first_slot, int keys,
                                     Visit visit) {
    KILN_NO_UNROLL
    for (int key = 0; key < keys; key += span_keys) {
#pragma clang loop vectorize(assume_safety) vectorize_width(vector_floats) unroll(disable)
      for (int lane = 0; lane < span; ++lane) {
        const int offset = span_keys == 1 ? key : min(key + lane / rows, keys - 1);
        visit((&scores[0][0])[key * rows + lane], lane, visited.from(first_slot)(offset));
      }
    }
  }

  KILN_FN Floats gain_of(int j) const { return vector_at(gain_ + j * vector_floats); }

  template <class Logit>
  KILN_FN void find_peak(Floats (&peak)[vectors], Scores& __restrict scores, int keys,
                         Logit logit) const {
    for (int j = 0; j < vectors; ++j) peak[j] = softmax_[j].row_max;
    for_each_vector(scores, keys, [&](Floats& x, int j) { peak[j] = fmax(peak[j], logit(x, j)); });
  }

  KILN_FN void adjust(const Params& p, const Keys& visited, Scores& __restrict scores,
                      int first_slot, int keys) const {
    const auto cached = [&] {
      bool all = true;
      for (int r = 0; r < rows; ++r) all &= score_[r].has_cached(visited.key_in(first_slot), keys);
      return all;
    };
    Score<Config>::with_facts(visited, first_slot, cached, [&](auto facts) {
      for_each_score(visited, scores, first_slot, keys, [&](float& x, int lane, KeyIndex index) {
        x = score_[lane].logit(p, x, index, facts);
      });
    });
  }

  /// It also hides the rest of the last span.
  KILN_FN void mask(const Keys& visited, Scores& __restrict scores, int first_slot,
                    int keys) const {
    for_each_score(visited, scores, first_slot, keys, [&](float& x, int lane, KeyIndex index) {
      x = visible_[lane].has(index.value()) ? x : minus_infinity();
    });
    for (int i = keys * rows; i % span != 0; ++i) (&scores[0][0])[i] = minus_infinity();
  }

  KILN_FN void softmax_step(Scores& __restrict scores, int keys, const Floats (&peak)[vectors],
                            float* rescale) {
    Floats sum[vectors] = {};
    for (int j = 0; j < vectors; ++j) {
      vector_at(rescale + j * vector_floats) =
          softmax_[j].raise_max(join_every<rows>(peak[j], fmax<Floats>));
    }
    for_each_vector(scores, keys,
                    [&](Floats& x, int j) { sum[j] += x = exp2(x - softmax_[j].row_max); });
    for (int j = 0; j < vectors; ++j) softmax_[j].row_sum += sum[j];
  }

  Products products_;
  Softmax<Floats> softmax_[vectors];  ///< `row_sum` covers a lane's keys alone.
  Lanewise<Score<Config>, span> score_;
  alignas(Floats) float gain_[span];
  Lanewise<KeyRange, span> visible_;
  KeyRange needed_, unmasked_;
};

}  // namespace kiln::device::cpu
