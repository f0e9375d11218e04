#include "reference/lists.h"

#include <algorithm>
#include <numeric>

#include "reference/attention.h"

namespace kiln::reference {
namespace {

/// Goes through some entries in a scattered order, with no repeat, and then gives -1.
class Scatter {
 public:
  Scatter(Keys keys, std::int64_t block, std::mt19937_64& random)
      : first_(keys.begin / block),
        count_(keys.end > keys.begin ? (keys.end - 1) / block + 1 - first_ : 0),
        at_(std::int64_t(random() % (1 << 30))),
        step_(std::int64_t(random() % (1 << 30))) {
    while (count_ > 0 && std::gcd(step_, count_) != 1) ++step_;
  }

  std::int64_t next() { return taken_++ < count_ ? first_ + (at_ += step_) % count_ : -1; }

 private:
  std::int64_t first_, count_, at_, step_, taken_ = 0;
};

class ListMaker {
 public:
  ListMaker(const ListSizes& sizes, std::mt19937_64& random, Call& call)
      : sizes_(sizes), random_(random), call_(call), sequences_(sequences_of(call)) {}

  void make() {
    const bool masks = shape_.variant.has_mask();
    call_.mapped = blocks() && masks && sizes_.mapped;
    if (blocks()) a_.query_block = sizes_.query_block;
    const std::int64_t all = most(&Sequence::kv_len, shape_.index_block);
    allocate(a_.key_indices, a_.index_lens, call_.mapped ? all : sizes_.entries);
    if (call_.mapped) return allocate(a_.extra_indices, a_.extra_lens, all);
    if (sizes_.extra_entries > 0 && !(blocks() && masks)) {
      allocate(a_.extra_indices, a_.extra_lens, sizes_.extra_entries);
    }
    for (const Sequence& sequence : sequences_) {
      for (std::int64_t token = 0; token < sequence.q_len;
           token += blocks() ? sizes_.query_block : 1) {
        for (std::int64_t head = 0; head < sizes_.heads; ++head) fill_lists(sequence, token, head);
      }
    }
  }

 private:
  bool blocks() const { return shape_.sparse == Sparse::blocks; }

  /// In units, of any sequence.
  std::int64_t most(std::int64_t Sequence::* length, std::int64_t unit) const {
    return (std::ranges::max(sequences_, {}, length).*length + unit - 1) / unit;
  }

  void allocate(Tensor& entries, Tensor& lengths, std::int64_t width) {
    std::vector<std::int64_t> extents(a_.q.shape.begin(), a_.q.shape.begin() + a_.q.rank - 2);
    if (sizes_.heads > 1) extents.push_back(sizes_.heads);
    if (blocks()) {
      extents = {std::ssize(sequences_), sizes_.heads, most(&Sequence::q_len, sizes_.query_block)};
    }
    if (sizes_.lengths || call_.mapped) lengths = call_.allocate(DType::int32, extents);
    extents.push_back(width);
    entries = call_.allocate(DType::int32, extents);
  }

  void fill_lists(const Sequence& sequence, std::int64_t token, std::int64_t head) {
    const std::int64_t last =
        blocks() ? std::min(token + sizes_.query_block, sequence.q_len) - 1 : token;
    Keys keys{unmasked_keys(call_, sequence, token).begin,
              unmasked_keys(call_, sequence, last).end};
    const bool pooled = shape_.sparse == Sparse::slots;
    if (pooled) keys.end = a_.k.shape[0] * a_.k.shape[1];
    const auto scatter = [&](Keys among) {
      const std::int64_t margin = sizes_.untidy ? 3 * shape_.index_block : 0;
      return Scatter({std::max<std::int64_t>(among.begin - margin, 0), among.end + margin},
                     shape_.index_block, random_);
    };
    const Index row = blocks() ? Index{sequence.index, head, token / sizes_.query_block}
                               : query_index(call_, sequence, token, head);
    Scatter entries = scatter(keys);
    fill(a_.key_indices, a_.index_lens, row, entries);
    if (pooled) entries = scatter({0, sequence.kv_len - keys.end});
    if (a_.extra_indices) fill(a_.extra_indices, a_.extra_lens, row, entries);
  }

  void fill(const Tensor& list, const Tensor& lengths, Index index, Scatter& entries) {
    const std::int64_t width = list.shape[list.rank - 1];
    const bool untidy = sizes_.untidy && random_() % 2 == 0;
    const std::int64_t count = untidy ? std::int64_t(random_() % (width + 1)) : width;
    if (lengths) write(lengths, index, double(count == width && sizes_.untidy ? INT32_MAX : count));
    for (auto& i = index[list.rank - 1] = 0; i < (lengths ? width : count); ++i) {
      constexpr std::array junk{-1, INT32_MIN, INT32_MAX};
      write(list, index,
            double(untidy && random_() % 8 == 0 ? junk[random_() % junk.size()] : entries.next()));
    }
  }

  const ListSizes& sizes_;
  std::mt19937_64& random_;
  Call& call_;
  const Shape& shape_ = call_.shape;
  Arguments& a_ = call_.arguments;
  std::vector<Sequence> sequences_;
};

}  // namespace

void make_lists(const ListSizes& sizes, std::mt19937_64& random, Call& call) {
  ListMaker(sizes, random, call).make();
}

}  // namespace kiln::reference
