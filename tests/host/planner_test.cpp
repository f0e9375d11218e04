// The planner is a pure function, so its templates run here as they are: it plans, and a kernel's
// queue then hands out the pieces.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <queue>
#include <random>
#include <span>

#include "lib/kernels/on_host.h"
// After its vendor.
#include "kernels/schedule.h"
#include "keys/range.h"
#include "kv/plain.h"
#include "schedule/work.h"
#include "topology/paged.h"

namespace kiln::device {
namespace {

constexpr int unlimited = INT32_MAX, page = 16;

struct Config {
  using Topology = Paged<page>;
  using Keys = RangeKeys<Config>;
  using Variant = NoVariant;
  using Q = fp32;
  using Out = fp32;
  using KV = PlainKv<fp32>;
  static constexpr auto mask = Mask::window;
  static constexpr auto phase = Phase::prefill;
  static constexpr int rows = 192, keys = 80;
  static constexpr int threads = 1, shared_bytes = 48 << 10;
};

struct Request {
  i64 queries, keys;
  int parent = 0, shared_keys = 0;  ///< It begins with the pages of that earlier one.
};

struct Traffic {
  std::vector<Request> requests;
  int kv_heads = 8, group = 4;
  int left = unlimited, right = 0;
  int capacity = unlimited;  ///< Only a step that shares has a table.
  bool shares = false;
  float slowdown = 1;  ///< Above 1, sequences of one query go to a decode kernel.
};

/// A step, as a chip of 132 blocks would be given it.
class Planned {
 public:
  static constexpr int blocks = 132;

  explicit Planned(const Traffic& traffic) {
    describe(traffic);
    alignas(16) std::array<std::byte, Config::shared_bytes> shared{};
    for (const PlanStep step : {PlanStep::match, PlanStep::group}) {
      p_.step = step;
      for (i64 s = 0; traffic.shares && s < p_.batch; ++s)
        Schedule<Config>::run(p_, {s, 0, 0, true}, shared.data());
    }
    p_.step = PlanStep::plan;
    Schedule<Config>::run(p_, {}, shared.data());
    for (i64 piece = 0; piece < runs_.back().pieces_end; ++piece) {
      const u32 number = in_mixed_order(piece, mixed_);
      RangeQueue<Config> queue(p_, {0, number, 0, true});
      for (Work<Config> work{}; queue.pop(work);) works_.push_back(work);
    }
  }

  /// Each key that a query sees is in one piece, which has a place of its own for its result, and
  /// the merge is told of just the queries whose results are partial.
  void expect_exact_cover() const {
    const std::size_t rows = std::size_t(p_.q_tokens) * p_.group;
    std::vector<std::vector<std::pair<int, int>>> ranges(rows);
    std::vector<std::vector<i64>> slots(rows);
    std::vector<int> finals(rows);
    for (const Work<Config>& work : works_) {
      for (int row = 0; row < work.rows; ++row) {
        const auto [sequence, query] = work.owner(p_, row);
        const std::size_t at = std::size_t(sequence.q_start + query.token) * p_.group + query.head;
        const KeyRange keys = work.visible(p_, row);
        if (keys.size() > 0) ranges.at(at).emplace_back(keys.begin, keys.end);
        if (work.shared && keys.size() > 0) expect_same_pages(work.sequence, sequence, keys);
        work.to.is_partial() ? slots[at].push_back(work.to.slot(p_, work.query(p_, row)))
                             : void(++finals[at]);
      }
    }
    std::vector<i64> all_slots;
    i64 partial_rows = 0;
    for (int s = 0; s < p_.batch; ++s) {
      const Sequence sequence = Config::Topology::sequence(p_, s);
      for (int row = 0; row < sequence.q_len * p_.group; ++row) {
        const std::size_t at = std::size_t(sequence.q_start) * p_.group + row;
        const KeyRange seen = unmasked_keys<Mask::window>(p_, sequence, row / p_.group);
        std::ranges::sort(ranges[at]);
        int next = seen.begin;
        for (const auto& [begin, end] : ranges[at]) ASSERT_EQ(begin, std::exchange(next, end));
        ASSERT_EQ(next - seen.begin, seen.size()) << "sequence " << s << ", row " << row;
        ASSERT_EQ(finals[at], slots[at].empty() ? 1 : 0);
        partial_rows += slots[at].empty() ? 0 : 1;
        all_slots.insert(all_slots.end(), slots[at].begin(), slots[at].end());
      }
    }
    EXPECT_EQ(partial_rows, i64(runs_.back().merges_end) * p_.group);
    std::ranges::sort(all_slots);
    EXPECT_EQ(std::ranges::adjacent_find(all_slots), all_slots.end());
    if (!all_slots.empty()) {
      EXPECT_LT(all_slots.back(), i64(p_.machine.all_partials) * p_.q_heads);
    }
  }

  /// In keys, if each block takes the next piece when it is free; and if all ended together.
  std::pair<double, double> time_and_limit() const {
    std::priority_queue free(std::greater<>{}, std::vector<double>(blocks));
    double end = 0, sum = 0;
    for (const Work<Config>& work : works_) {
      const double keys = work.keys.slots.size() * double(cost::key(p_.machine, work.rows));
      for (int head = 0; head < p_.kv_heads; ++head) {
        const double done = free.top() + keys + cost::piece;
        free.pop();
        free.push(done);
        end = std::max(end, done);
        sum += keys + cost::piece;
      }
    }
    return {end, sum / blocks};
  }

  /// By the tiles of one KV head.
  i64 keys_read() const {
    i64 keys = 0;
    for (const Work<Config>& work : works_) keys += work.keys.slots.size();
    return keys;
  }
  const std::vector<Work<Config>>& works() const { return works_; }
  std::size_t pieces() const { return works_.size(); }

 private:
  void describe(const Traffic& traffic) {
    const int batch = int(traffic.requests.size());
    const int width = traffic.shares ? traffic.capacity / page : 0;
    for (const Request& request : traffic.requests) {
      offsets_.push_back(offsets_.back() + request.queries);
      lengths_.push_back(request.keys);
      for (int i = 0; i < width; ++i) {
        const bool shared = i < request.shared_keys / page && lengths_.size() > 1;
        table_.push_back(shared ? table_[request.parent * width + i] : std::ssize(table_));
      }
    }
    p_.cu_seqlens_q = {offsets_.data(), 1, 1, true};
    p_.cache_lens = {lengths_.data(), 1, 1, true};
    p_.block_table = {table_.data(), width, 1, true};
    p_.batch = p_.table_height = batch;
    p_.q_tokens = int(offsets_.back());
    p_.kv_tokens = traffic.capacity;
    p_.kv_heads = traffic.kv_heads;
    p_.group = traffic.group;
    p_.q_heads = p_.kv_heads * p_.group;
    p_.by_group = Divisor(p_.group);
    p_.decode.max_queries = traffic.slowdown > 1 ? 1 : 0;
    p_.window_left = traffic.left;
    p_.window_right = traffic.right;
    const int room = 4 * blocks * Config::rows / p_.q_heads;
    p_.machine = {.blocks = blocks,
                  .heads = p_.kv_heads,
                  .rows = Config::rows,
                  .row_step = 64,
                  .least_rows = Config::rows,
                  .packing = {p_.group, 1, 0},
                  .idle_cost = 0.4F,
                  .slowdown = traffic.slowdown,
                  .left = traffic.left,
                  .right = traffic.right,
                  .most_parts = 128,
                  .cut_pieces = 8 * blocks / p_.kv_heads,
                  .cut_partials = room,
                  .all_partials = room + (traffic.shares ? 4 * std::min(p_.q_tokens, 1024) : 0)};
    p_.count = 2 * batch + 1;
    runs_.resize(p_.count);
    drafts_.resize(p_.count);
    entries_.resize(p_.count);
    lineages_.resize(batch);
    members_.resize(p_.q_tokens + 1);
    p_.queue.count = int(runs_.size());
    p_.queue.runs = p_.runs = runs_.data();
    p_.mixed = &mixed_;
    p_.drafts = drafts_.data();
    p_.entries = entries_.data();
    p_.lineages = lineages_.data();
    if (!traffic.shares) return;
    p_.queue.members = p_.members = members_.data();
    p_.queue.lineages = p_.lineages;
  }

  void expect_same_pages(const Sequence& read, const Sequence& owner, KeyRange keys) const {
    const auto pages = [&](const Sequence& s) {
      return std::span(table_).subspan(s.index * p_.block_table.stride + keys.begin / page,
                                       (keys.end - 1) / page + 1 - keys.begin / page);
    };
    EXPECT_TRUE(std::ranges::equal(pages(read), pages(owner)));
  }

  PlanParams p_{};
  u32 mixed_ = 0;
  std::vector<i64> offsets_{0}, lengths_, table_;
  std::vector<Run> runs_, drafts_;
  std::vector<PlanEntry> entries_;
  std::vector<Lineage> lineages_;
  std::vector<Member> members_;
  std::vector<Work<Config>> works_;
};

/// As a chat server's: decodes or drafts beside a few prompts and turns, on log-normal contexts.
Traffic random_step(int seed, int most_keys) {
  std::mt19937 random(seed);
  const auto pick = [&](std::initializer_list<int> all) {
    return all.begin()[random() % all.size()];
  };
  const auto length = [&](double median, int most) {
    return std::min(i64(std::lognormal_distribution(std::log(median), 1.2)(random)) + 1, i64{most});
  };
  Traffic step{.requests = {},
               .kv_heads = pick({1, 2, 4, 8}),
               .group = pick({1, 4, 5, 8, 16}),
               .left = pick({unlimited, unlimited, unlimited, 1000}),
               .right = pick({0, 0, 0, unlimited}),
               .capacity = most_keys};
  step.requests.resize(pick({0, 1, 7, 40, 256}), {pick({1, 1, 4}), 0});
  step.requests.resize(step.requests.size() + pick({0, 1, 1, 4}));
  for (Request& request : step.requests) {
    if (request.queries == 0) request.queries = length(200, 2048);
    request.keys = request.queries + length(most_keys / 32.0, most_keys - 2048);
  }
  std::ranges::shuffle(step.requests, random);
  return step;
}

TEST(Planner, CoversEveryVisiblePairOfARandomStepOnce) {
  for (int seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    Planned(random_step(seed, 128 << 10)).expect_exact_cover();
  }
}

TEST(Planner, EndsAllBlocksOfARandomStepTogether) {
  // What the shortest pieces take, and what a merge would.
  constexpr double slack = 1000;
  double sum = 0;
  constexpr int seeds = 300;
  for (int seed = 0; seed < seeds; ++seed) {
    const auto [time, limit] = Planned(random_step(seed, 128 << 10)).time_and_limit();
    EXPECT_LT(time, 1.3 * limit + slack) << "seed " << seed;
    sum += (time + slack) / (limit + slack);
  }
  EXPECT_LT(sum / seeds, 1.1);
}

TEST(Planner, CoversEmptyHugeAndClampedLengths) {
  constexpr i64 beyond = i64{1} << 40;
  for (const std::vector<Request>& requests :
       std::vector<std::vector<Request>>{{{0, 0}},
                                         {{0, 9000}, {5, 0}, {0, 0}},
                                         {{3000, 7}},
                                         {{1, unlimited}},
                                         {{300, unlimited}, {1, unlimited - 1}, {1, 1}},
                                         {{20, beyond}, {20, -beyond}, {1, -1}},
                                         std::vector<Request>(3000, {1, 70000})}) {
    for (const int left : {0, 5000, unlimited}) {
      for (const int capacity : {0, 4096, unlimited}) {
        Planned({.requests = requests, .left = left, .right = left, .capacity = capacity})
            .expect_exact_cover();
      }
    }
  }
}

TEST(Planner, CutsOneShortTurnAcrossTheChipAndALongPromptHardlyAtAll) {
  EXPECT_EQ(Planned({.requests = {{20, 96000}}}).pieces(), Planned::blocks / 8);
  EXPECT_EQ(Planned({.requests = {{17, 3000}}, .kv_heads = 1, .group = 1}).pieces(),
            3000 / cost::least_part);
  EXPECT_LE(Planned({.requests = {{16384, 16384}}}).pieces(), 16384 * 4 / Config::rows + 20);
}

TEST(Planner, PutsDecodesBesideAPrefill) {
  Traffic step{.requests = std::vector<Request>(63, {1, 4096})};
  step.requests.push_back({2048, 4096});
  const Planned planned(step);
  planned.expect_exact_cover();
  const auto first_wave = std::span(planned.works()).first(16);
  EXPECT_NEAR(double(std::ranges::count(first_wave, 4, &Work<Config>::rows)), 8, 3);
}

TEST(Planner, CoversEveryPairOnceWherePagesAreShared) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Traffic step = random_step(seed, 8192);
    step.shares = true;
    std::mt19937 random(seed);
    for (int s = 0; Request & request : step.requests) {
      request.parent = int(random() % std::max(std::min(s++, seed % 2 == 0 ? 3 : 256), 1));
      request.shared_keys = int(random() % 5) * 1024 + (seed % 3 == 0 ? int(random() % 99) : 0);
      request.keys += random() % 4096;
    }
    Planned(step).expect_exact_cover();
  }
}

TEST(Planner, ReadsNestedPrefixesOnceWhereverTheirSequencesLie) {
  // Two system prompts of 4096 keys, each with three documents of 2048, and 64 keys of one's own.
  Traffic step{.requests = {}, .capacity = 8192, .shares = true};
  for (int s = 0; s < 48; ++s) {
    step.requests.push_back({1, 6208, s < 6 ? s % 2 : s % 6, s < 2 ? 0 : s < 6 ? 4096 : 6144});
  }
  const Planned planned(step);
  planned.expect_exact_cover();
  EXPECT_EQ(planned.keys_read(), 2 * 4096 + 6 * 2048 + 48 * 64);
}

TEST(Planner, JoinsLevelsThatLackRoom) {
  // A binary tree of four levels, which would take five partial results for each query.
  for (const int keys : {272, 1024}) {
    Traffic step{.requests = {{1, 4 * keys + 9}}, .capacity = 8192, .shares = true};
    for (int s = 1; s < 256; ++s) {
      const int parent = s % 32 != 0 ? s / 32 * 32 : s & (s - 1);
      step.requests.push_back(
          {1, 4 * keys + 9, parent, keys * (s % 32 != 0 ? 4 : 8 - std::countr_zero(unsigned(s)))});
    }
    const Planned planned(step);
    planned.expect_exact_cover();
    EXPECT_LT(planned.keys_read(), 256 * keys / 4) << keys;
  }
}

TEST(Planner, LowersTilesOnlyIfTheyAreFewAndShort) {
  const auto lowered = [](int prompts, int tokens) {
    Machine m{};
    m.blocks = 132;
    m.heads = 8 * prompts;
    m.rows = 192;
    m.row_step = m.least_rows = 64;
    m.packing = {4, 1, 0};
    m.left = INT32_MAX;
    const Load load = cost::load_of(m, whole_run({0, 0, tokens, 0, tokens}));
    return cost::lowering(m, load.longest, load.work, load.tiles);
  };
  EXPECT_EQ(lowered(1, 128), 128);
  EXPECT_EQ(lowered(1, 569), 64);
  EXPECT_EQ(lowered(1, 2048), 0);
  EXPECT_EQ(lowered(64, 128), 0);
}

TEST(Planner, LeavesAPrefixThatIsTooShortToPay) {
  const Traffic step{
      .requests = std::vector<Request>(8, {1, 4000, 0, 64}), .capacity = 4096, .shares = true};
  EXPECT_EQ(Planned(step).keys_read(), 8 * 4000);
}

TEST(Planner, LeavesSequencesToAFasterDecodeUnlessTheyShareEnough) {
  const auto keys_read = [](int sequences, int shared_keys) {
    const std::vector<Request> requests(sequences, {1, 8000, 0, shared_keys});
    return Planned({.requests = requests, .capacity = 8192, .shares = true, .slowdown = 4.5F})
        .keys_read();
  };
  EXPECT_EQ(keys_read(2, 7680), 0);
  EXPECT_EQ(keys_read(32, 4096), 0);
  EXPECT_EQ(keys_read(32, 7680), 7680 + 32 * 320);
}

}  // namespace
}  // namespace kiln::device
