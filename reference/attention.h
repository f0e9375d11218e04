// Attention in float64, straight from docs/semantics.md, and the distance of a result from it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/stored_row.h"
#include "reference/array.h"
#include "reference/call.h"

namespace kiln::reference {

std::vector<Sequence> sequences_of(const Call& call);

/// The index of a query's row in q, out and lse.
Index query_index(const Call& call, const Sequence& sequence, std::int64_t token,
                  std::int64_t head);
/// The index of a sequence's page in the block table.
Index table_index(const Call& call, const Sequence& sequence, std::int64_t page);
/// The index of a key's row in k and v, or in the second pool.
Index key_index(const Call& call, const Sequence& sequence, std::int64_t key, std::int64_t head);

/// The slot of a paged key in its pool, or -1 if its page is outside that.
std::int64_t slot_of(const Call& call, const Sequence& sequence, std::int64_t key);

/// Where keys are slots: whether this one is of the second pool, whose slots follow the first's.
bool is_extra(const Call& call, std::int64_t key);

/// The values of a row of K or V, with the scales of its groups but not that of its tensor.
void read_stored(const KvTensors& rows, const Index& index, std::vector<double>& values);

struct Row {
  std::vector<double> out;
  double lse;
};

/// By the shape's mask alone.
Keys unmasked_keys(const Call& call, const Sequence& sequence, std::int64_t token);
/// By a variant's bounds too.
Keys visible_keys(const Call& call, const Sequence& sequence, std::int64_t token);

/// Those of them that its lists name too, if it has any.
std::vector<std::int64_t> attended_keys(const Call& call, const Sequence& sequence,
                                        std::int64_t token, std::int64_t head);

/// A row of k and one of v, before they are rounded to the type of the pages.
struct NewRows {
  std::int64_t key;  ///< Their place in the sequence, which may be past its capacity.
  std::vector<double> k, v;
};

NewRows new_rows(const Call& call, const Sequence& sequence, std::int64_t token, std::int64_t head);

/// One query's result. New keys must be in their pages already.
Row attend(const Call& call, const Sequence& sequence, std::int64_t token, std::int64_t head);

/// Errors are relative, in the 2-norm; a NaN counts as infinite.
struct Errors {
  double total = 0;
  double worst_row = 0;
  double lse = 0;       ///< The largest difference, relative where the LSE is above 1.
  double appended = 0;  ///< Of the new rows in the pages, in roundings of their type.
  std::string worst{};  ///< Names the worst row.
  std::string
      stray{};       ///< Names a tensor that has changed where it must not, if that was looked at.
  double bound = 0;  ///< On `total`: the accuracy that Kiln promises for the call's types.

  bool acceptable() const;
  /// One line for people.
  std::string text() const;
};

/// For queries, or a result, of this type.
double tolerance(DType dtype);

/// The right results for at most `max_rows` rows of a call, spread over all. New keys must be in
/// their pages already.
class Answers {
 public:
  Answers(const Call& call, std::int64_t max_rows);

  /// `call` has run, and has the inputs of the one that this was made from.
  Errors judge(const Call& call) const;

 private:
  struct Answer {
    Sequence sequence;
    std::int64_t token, head;
    Row row;
  };

  std::vector<Answer> answers_;
};

/// The name of a tensor in which `after` differs from `before` by more than a launch may write: the
/// results, their padding's zeros, and appended rows. Empty if there is none.
std::string stray_write(Call before, const Call& after);

/// Judges the outputs of a call that has run.
inline Errors compare(const Call& call, std::int64_t max_rows = INT64_MAX) {
  return Answers(call, max_rows).judge(call);
}

}  // namespace kiln::reference
