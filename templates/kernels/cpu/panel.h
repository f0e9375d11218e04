// A few rows of a tile, small enough that their queries, scores and sums stay in the L1 cache.
//
// Scores always lie as [key][row], so softmax goes lane by lane, with no reduction across a vector.
#pragma once

#include "common/score.h"
#include "common/work.h"
#include "kernels/cpu/vectors.h"

namespace kiln::device::cpu {

template <class Config, class Products>
class Panel {
  using Lanes = typename Products::Lanes;
  static constexpr int width = sizeof(Lanes) / sizeof(float);

 public:
  using Keys = typename Products::Keys;
  static constexpr int rows = Products::rows;
  using Scores = float[Keys::size][rows];
  static_assert(Config::rows % rows == 0 && Keys::size % Products::key_step == 0);

  /// `work` is of the KV head that comes `head` after the first in `Keys`.
  KILN_FN void start(const Params& p, const Work<Config>& work, int head, int first_row) {
    products_.start(head, [&](int r) { return work.q_row(p, first_row + r); });
    for (int r = 0; r < rows; ++r) {
      score_[r] = Score<Config>(p, work.sequence, work.query(p, first_row + r));
      gain_[r] = score_[r].gain();
      const KeyRange visible = work.keys_of(p, first_row + r);
      begin_[r] = visible.begin;
      end_[r] = visible.end;
    }
    seen_by_any_ = work.keys_of_any(p, first_row, rows);
    seen_by_all_ = work.keys_of_all(p, first_row, rows);
    for (auto& state : softmax_) state = {};
  }

  KILN_FN void attend(const Params& p, const Keys& block, int first, Scores& scores) {
    // Only the keys that some row sees, so a causal diagonal wastes next to nothing.
    const KeyRange seen = seen_by_any_.from(first).within({0, Keys::size});
    if (seen.size() == 0) return;
    const int skipped = seen.begin / Products::key_step * Products::key_step;
    const int first_key = first + skipped, keys = seen.end - skipped;

    alignas(64) float shrink[rows];
    products_.score(scores, block, skipped, keys);
    to_logits(p, scores, first_key, keys);
    if (!seen_by_all_.covers(first_key, keys)) mask(scores, first_key, keys);
    to_weights(scores, keys, shrink);
    products_.accumulate(scores, block, skipped, keys, shrink);
  }

  KILN_FN void store(const Params& p, const Work<Config>& work, int first_row) const {
    products_.finish(min(rows, work.rows - first_row), [&](int r, const float* sums) {
      const Softmax<Lanes>& state = softmax_[r / width];
      const RowWriter<Config> writer(p, work, first_row + r,
                                     {state.top[r % width], state.sum[r % width]}, true);
      for (int d = 0; d < Config::v_head_dim; ++d) writer.store(d, sums[d]);
    });
  }

 private:
  /// Replaces each vector of scores by `update(scores, key, first row)`.
  template <class Update>
  KILN_FN static void update_each(Scores& scores, int keys, Update update) {
    KILN_NO_UNROLL
    for (int key = 0; key < keys; ++key) {
      for (int r = 0; r < rows; r += width) {
        Lanes& score = vector_at<Lanes>(&scores[key][r]);
        score = update(score, key, r);
      }
    }
  }

  KILN_FN void to_logits(const Params& p, Scores& __restrict scores, int first_key,
                         int keys) const {
    if constexpr (Score<Config>::linear) {
      update_each(scores, keys, [&](Lanes dots, int /*key*/, int r) {
        return dots * vector_at<Lanes>(gain_ + r);
      });
    } else {
      for (int key = 0; key < keys; ++key) {
#pragma clang loop vectorize(assume_safety) unroll(disable)
        for (int r = 0; r < rows; ++r) {
          scores[key][r] = score_[r].logit(p, scores[key][r], first_key, key);
        }
      }
    }
  }

  KILN_FN void mask(Scores& scores, int first_key, int keys) const {
    using Ints = Vector<int, width>;
    update_each(scores, keys, [&](Lanes logits, int key, int r) {
      const int at = first_key + key;
      const Ints visible = at >= vector_at<Ints>(begin_ + r) && at < vector_at<Ints>(end_ + r);
      return visible ? logits : minus_infinity();
    });
  }

  KILN_FN void to_weights(Scores& scores, int keys, float* shrink) {
    for (int r = 0; r < rows; r += width) {
      Softmax<Lanes> state = softmax_[r / width];
      Lanes peak = state.top, sum = 0;
      KILN_NO_UNROLL
      for (int key = 0; key < keys; ++key) peak = fmax(peak, vector_at<Lanes>(&scores[key][r]));
      vector_at<Lanes>(shrink + r) = state.raise(peak);
      for (int key = 0; key < keys; ++key) {
        auto& score = vector_at<Lanes>(&scores[key][r]);
        score = exp2(score - state.top);
        sum += score;
      }
      softmax_[r / width] = {state.top, state.sum + sum};
    }
  }

  Products products_;
  Softmax<Lanes> softmax_[rows / width];
  Score<Config> score_[rows];
  alignas(Lanes) float gain_[rows];
  alignas(Lanes) int begin_[rows], end_[rows];
  KeyRange seen_by_any_, seen_by_all_;
};

}  // namespace kiln::device::cpu
