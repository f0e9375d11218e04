// A few rows of a tile, small enough that their queries, scores and sums stay in the L1 cache.
//
// Scores always lie as [key][row], so softmax goes lane by lane. With fewer rows than lanes, a
// vector holds several keys, and a row has a lane for each.
#pragma once

#include "common/score.h"
#include "kernels/cpu/vectors.h"
#include "schedule/work.h"

namespace kiln::device::cpu {

template <class Config, class Products>
class Panel {
 public:
  using Keys = typename Config::Keys;
  using Block = typename Products::Block;
  static constexpr int rows = Products::rows;
  using Scores = float[Block::size][rows];
  static_assert(Config::rows % rows == 0 && Block::size % Products::key_step == 0);

  /// `work` is of the KV head that comes `head` after the first in a `Block`.
  KILN_FN void start(const Params& p, const Work<Config>& work, int head, int first_row) {
    products_.start(head, [&](int r) { return work.q_row(p, first_row + r); });
    KILN_NO_UNROLL
    for (int r = 0; r < rows; ++r) {
      score_.set(r, Score<Config>(p, work.owner(p, first_row + r)));
      visible_.set(r, work.visible(p, first_row + r));
    }
    for (int lane = 0; lane < span; ++lane) gain_[lane] = score_[lane % rows].gain();
    needed_ = work.needed_by(p, first_row, rows);
    unmasked_ = work.unmasked(p, first_row, rows);
    for (auto& state : softmax_) state = {};
  }

  KILN_FN void attend(const Params& p, const Keys& visited, const Block& block, int first,
                      Scores& scores) {
    // Only the keys that some row sees, so a causal diagonal wastes next to nothing.
    const KeyRange seen = needed_.from(first).within({0, Block::size});
    if (seen.size() == 0) return;
    const int skipped = seen.begin / Products::key_step * Products::key_step;
    const int first_slot = first + skipped, keys = seen.end - skipped;

    alignas(64) float rescale[span];
    products_.score(scores, block, skipped, keys);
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
    products_.accumulate(scores, block, skipped, keys, rescale);
  }

  KILN_FN void store(const Params& p, const Work<Config>& work, int first_row) const {
    products_.finish(min(rows, work.rows - first_row), [&](int r, const float* sums) {
      const auto& [row_max, row_sums] = softmax_[r / vector_floats];
      const Floats row_sum = join_every<rows>(row_sums, [](Floats a, Floats b) { return a + b; });
      const int lane = r % vector_floats;
      work.writer(p, first_row + r, {row_max[lane], row_sum[lane]}, true).store_row(sums);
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

  /// Calls `visit(key, row, index of the key)`.
  template <class Visit>
  KILN_FN static void for_each_score(const Keys& visited, int first_slot, int keys, Visit visit) {
    constexpr int width = min(rows, vector_floats);
    KILN_NO_UNROLL
    for (int key = 0; key < keys; ++key) {
      const KeyIndex index = visited.from(first_slot)(key);
#pragma clang loop vectorize(assume_safety) vectorize_width(width) unroll(disable)
      for (int r = 0; r < rows; ++r) visit(key, r, index);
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
      for_each_score(visited, first_slot, keys, [&](int key, int r, KeyIndex index) {
        scores[key][r] = score_[r].logit(p, scores[key][r], index, facts);
      });
    });
  }

  /// It also hides the rest of the last span.
  KILN_FN void mask(const Keys& visited, Scores& __restrict scores, int first_slot,
                    int keys) const {
    for_each_score(visited, first_slot, keys, [&](int key, int r, KeyIndex index) {
      scores[key][r] = visible_[r].has(index.value()) ? scores[key][r] : minus_infinity();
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
  Lanewise<Score<Config>, rows> score_;
  alignas(Floats) float gain_[span];
  Lanewise<KeyRange, rows> visible_;
  KeyRange needed_, unmasked_;
};

}  // namespace kiln::device::cpu
