#include "lib/shape/overlap.h"

#include <algorithm>
#include <span>

namespace kiln {
namespace {

/// Unsigned, so that strides that fit no memory wrap, and do no harm.
using Bytes = std::uint64_t;

/// Adds from 0 to `most` times `step` to an address.
struct Term {
  Bytes step, most;
};

/// Which offsets some terms can add up to.
class Sum {
 public:
  /// Keeps the longest steps first, and joins equal ones.
  void add(Term term) {
    if (term.step == 0 || term.most == 0) return;
    Term *end = terms_.data() + size_, *place = terms_.data();
    while (place != end && place->step > term.step) ++place;
    if (place != end && place->step == term.step) {
      place->most += term.most;
      return;
    }
    std::move_backward(place, end, end + 1);
    *place = term;
    ++size_;
  }

  Bytes reach(std::size_t first = 0) const {
    Bytes all = 0;
    for (std::size_t i = first; i < size_; ++i) all += terms_[i].step * terms_[i].most;
    return all;
  }

  /// True too if the search gives up.
  bool can_make(Bytes offset, std::size_t first = 0) {
    if (first == size_) return offset == 0;
    const auto [step, most] = terms_[first];
    const Bytes rest = reach(first + 1);
    const Bytes least = offset > rest ? (offset - rest - 1) / step + 1 : 0;
    for (Bytes times = least; times <= std::min(most, offset / step); ++times) {
      if (--patience_ < 0 || can_make(offset - times * step, first + 1)) return true;
    }
    return false;
  }

 private:
  std::array<Term, 2 * Tensor::max_rank + 1> terms_{};
  std::size_t size_ = 0;
  int patience_ = 1 << 16;
};

Bytes signed_step(const Tensor& t, int axis) { return Bytes(t.strides[axis]) * size_of(t.dtype); }

Term term_of(const Tensor& t, int axis) {
  return {t.strides[axis] < 0 ? -signed_step(t, axis) : signed_step(t, axis),
          Bytes(t.shape[axis] - 1)};
}

/// Each axis steps over all that the later ones reach, as in nearly every tensor.
bool is_nested(const Tensor& t) {
  Bytes reach = 0;
  for (int axis = t.rank - 1; axis >= 0; --axis) {
    const auto [step, most] = term_of(t, axis);
    if (most > 0 && step <= reach) return false;
    reach += step * most;
  }
  return true;
}

bool same_steps(const Tensor& a, const Tensor& b, int axes) {
  for (int axis = 0; axis < axes; ++axis) {
    if (a.shape[axis] > 1 && signed_step(a, axis) != signed_step(b, axis)) return false;
  }
  return true;
}

}  // namespace

bool overlap(const Tensor& a, const Tensor& b) {
  const ByteRange of_a(a), of_b(b);
  if (!of_a.meets(of_b)) return false;
  // Down from the last byte of one, and up from the first of the other, to meet in between.
  Sum sum;
  for (const Tensor* tensor : {&a, &b}) {
    for (int axis = 0; axis < tensor->rank; ++axis) sum.add(term_of(*tensor, axis));
    sum.add({1, size_of(tensor->dtype) - 1});
  }
  return sum.can_make(of_a.last - of_b.first);
}

bool overlaps_itself(const Tensor& tensor) {
  if (tensor.empty() || is_nested(tensor)) return false;
  // Two indices differ first on some axis. Later ones must undo that, each by a step either way.
  Sum later;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    const auto [step, most] = term_of(tensor, axis);
    if (const Bytes reach = later.reach() / 2; most > 0 && step <= reach) {
      Sum all = later;
      all.add({step, most - 1});
      if (all.can_make(reach - step)) return true;
    }
    later.add({step, 2 * most});
  }
  return false;
}

bool same_elements(const Tensor& a, const Tensor& b) {
  return a.data == b.data && a.dtype == b.dtype && same_steps(a, b, a.rank);
}

bool same_rows(const Tensor& a, const Tensor& b) {
  const auto holds = [](const Tensor& wide, const Tensor& narrow) {
    const auto row_bytes = [](const Tensor& t) { return t.shape[t.rank - 1] * size_of(t.dtype); };
    const auto skipped =
        reinterpret_cast<std::uintptr_t>(narrow.data) - reinterpret_cast<std::uintptr_t>(wide.data);
    return skipped < row_bytes(wide) && row_bytes(narrow) <= row_bytes(wide) - skipped &&
           !overlaps_itself(wide);
  };
  return same_steps(a, b, a.rank - 1) && (holds(a, b) || holds(b, a));
}

}  // namespace kiln
