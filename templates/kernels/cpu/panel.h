// A few rows of a tile, small enough that their queries, scores and sums stay in the L1 cache.
//
// Scores always lie as [key][row], so softmax goes lane by lane, with no reduction across a vector.
#pragma once

#include "common/score.h"
#include "kernels/cpu/vectors.h"
#include "schedule/work.h"

namespace kiln::device::cpu {

template <class Config, class Products>
class Panel {
  using Lanes = typename Products::Lanes;
  static constexpr int width = sizeof(Lanes) / sizeof(float);

 public:
  using Keys = typename Config::Keys;
  using Block = typename Products::Block;
  static constexpr int rows = Products::rows;
  using Scores = float[Block::size][rows];
  static_assert(Config::rows % rows == 0 && Block::size % Products::key_step == 0);

  /// `work` is of the KV head that comes `head` after the first in a `Block`.
  KILN_FN void start(const Params& p, const Work<Config>& work, int head, int first_row) {
    products_.start(head, [&](int r) { return work.q_row(p, first_row + r); });
    for (int r = 0; r < rows; ++r) {
      score_[r] = Score<Config>(p, work.owner(p, first_row + r));
      gain_[r] = score_[r].gain();
      visible_[r] = work.visible(p, first_row + r);
    }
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

    alignas(64) float rescale[rows];
    products_.score(scores, block, skipped, keys);
    to_logits(p, visited, scores, first_slot, keys);
    if (!visited.covers(unmasked_, first_slot, keys)) mask(visited, scores, first_slot, keys);
    softmax_step(scores, keys, rescale);
    products_.accumulate(scores, block, skipped, keys, rescale);
  }

  KILN_FN void store(const Params& p, const Work<Config>& work, int first_row) const {
    products_.finish(min(rows, work.rows - first_row), [&](int r, const float* sums) {
      const Softmax<Lanes>& state = softmax_[r / width];
      const RowWriter<Config> writer =
          work.writer(p, first_row + r, {state.row_max[r % width], state.row_sum[r % width]}, true);
      for (int d = 0; d < Config::v_head_dim; ++d) writer.store(d, sums[d]);
    });
  }

 private:
  KILN_FN void to_logits(const Params& p, const Keys& visited, Scores& __restrict scores,
                         int first_slot, int keys) const {
    if constexpr (Score<Config>::linear) {
      KILN_NO_UNROLL
      for (int key = 0; key < keys; ++key) {
        for (int r = 0; r < rows; r += width) {
          vector_at<Lanes>(&scores[key][r]) *= vector_at<Lanes>(gain_ + r);
        }
      }
    } else {
      const auto cached = [&] {
        bool all = true;
        for (const auto& score : score_)
          all &= score.has_cached(visited.key(first_slot).value(), keys);
        return all;
      };
      Score<Config>::with_facts(visited, first_slot, cached, [&](auto facts) {
        for (int key = 0; key < keys; ++key) {
          const KeyIndex index = visited.key(first_slot, key);
#pragma clang loop vectorize(assume_safety) unroll(disable)
          for (int r = 0; r < rows; ++r) {
            scores[key][r] = score_[r].logit(p, scores[key][r], index, facts);
          }
        }
      });
    }
  }

  KILN_FN void mask(const Keys& visited, Scores& __restrict scores, int first_slot,
                    int keys) const {
    KILN_NO_UNROLL
    for (int r = 0; r < rows; r += width) {
      KILN_NO_UNROLL
      for (int key = 0; key < keys; ++key) {
        const int index = visited.key(first_slot, key).value();
#pragma clang loop vectorize(assume_safety) vectorize_width(width) unroll(disable)
        for (int i = r; i < r + width; ++i) {
          scores[key][i] = visible_[i].has(index) ? scores[key][i] : minus_infinity();
        }
      }
    }
  }

  KILN_FN void softmax_step(Scores& scores, int keys, float* rescale) {
    for (int r = 0; r < rows; r += width) {
      Softmax<Lanes> state = softmax_[r / width];
      Lanes peak = state.row_max, sum = 0;
      KILN_NO_UNROLL
      for (int key = 0; key < keys; ++key) peak = fmax(peak, vector_at<Lanes>(&scores[key][r]));
      vector_at<Lanes>(rescale + r) = state.raise_max(peak);
      for (int key = 0; key < keys; ++key) {
        auto& score = vector_at<Lanes>(&scores[key][r]);
        score = exp2(score - state.row_max);
        sum += score;
      }
      softmax_[r / width] = {state.row_max, state.row_sum + sum};
    }
  }

  Products products_;
  Softmax<Lanes> softmax_[rows / width];
  Score<Config> score_[rows];
  alignas(Lanes) float gain_[rows];
  KeyRange visible_[rows], needed_, unmasked_;
};

}  // namespace kiln::device::cpu
