// What a launch checks before it queues anything.
#include <cmath>
#include <random>
#include <set>

#include "tests/host/support.h"

namespace kiln::test {
namespace {

using enum DType;

constexpr Shape varlen{.topology = Topology::varlen, .q_heads = 4, .kv_heads = 2, .head_dim = 64};

/// Of any topology, with all that the shape asks for. Dense lengths are each sequence's.
Arguments arguments_for(const Shape& s, std::int64_t batch, std::int64_t queries,
                        std::int64_t keys) {
  Arguments a{.q = unread_tensor(fp16, {queries, s.q_heads, s.head_dim})};
  a.cu_seqlens_q = unread_tensor(int32, {batch + 1});
  if (s.topology == Topology::dense) {
    a = {.q = unread_tensor(fp16, {batch, queries, s.q_heads, s.head_dim}),
         .k = unread_tensor(fp16, {batch, keys, s.kv_heads, s.head_dim})};
  } else if (s.topology == Topology::varlen) {
    a.k = unread_tensor(fp16, {keys, s.kv_heads, s.head_dim});
    a.cu_seqlens_k = a.cu_seqlens_q;
  } else {
    a.k = unread_tensor(fp16, {10, s.page_size, s.kv_heads, s.head_dim});
    a.block_table = unread_tensor(int32, {batch, keys / s.page_size});
    a.cache_lens = unread_tensor(int32, {batch});
  }
  a.v = a.k;
  a.v.data = unread_tensor(fp16, {1}).data;
  a.out = a.q;
  if (s.rope != Rope::none) a.rope_cos = a.rope_sin = unread_tensor(fp32, {1 << 24, 8});
  a.workspace = {unread_tensor(fp16, {1}).data, SIZE_MAX};
  return a;
}

class Launches : public HostTest {
 protected:
  /// Checks that a launch is fine as it is, and refused after `spoil`.
  void refused(const Shape& shape, const Words& words, const std::function<void()>& spoil,
               ErrorCode code = ErrorCode::invalid_argument) {
    const Kernel kernel = rig.get(shape);
    a = arguments_for(shape, 2, 20, 32);
    kernel.launch(a);
    spoil();
    rig.device.launches = 0;
    EXPECT_TRUE(fails(code, words, [&] { kernel.launch(a); })) << words[0];
    EXPECT_EQ(rig.device.launches, 0) << words[0];
  }

  Rig rig{cache_dir};
  Arguments a;
};

TEST_F(Launches, NameABadShape) {
  refused(dense, {"q has shape [2, 20, 4, 32]", "64"}, [&] { a.q.shape[3] = 32; });
  refused(dense, {"q has shape [2, 20, 4]"}, [&] { a.q.rank = 3; });
  refused(dense, {"q has 5 axes"}, [&] { a.q.rank = 5; });
  refused(dense, {"k has shape [3,"}, [&] { a.k.shape[0] = 3; });
  refused(dense, {"k has shape [2, -1,"}, [&] { a.k.shape[1] = -1; });
  refused(dense, {"v has shape [2, 31,"}, [&] { a.v.shape[1] = 31; });
  refused(dense, {"out has shape [2, 19,"}, [&] { a.out.shape[1] = 19; });
  refused(dense, {"lse has shape"}, [&] { a.lse = unread_tensor(fp32, {2, 4, 20}); });
  refused(dense, {"4294967294 keys"}, [&] { a.k.shape[1] = a.v.shape[1] = INT32_MAX; });
  refused(varlen, {"cu_seqlens_k has shape [4]"}, [&] { a.cu_seqlens_k.shape[0] = 4; });
  refused(paged, {"k has shape", "page_size"}, [&] { a.k.shape[1] = 8; });
  refused(paged, {"cache_lens has shape [3]"}, [&] { a.cache_lens.shape[0] = 3; });
}

TEST_F(Launches, NameABadTypeOrDevice) {
  refused(dense, {"k has dtype bf16", "fp16"}, [&] { a.k.dtype = bf16; });
  refused(dense, {"out has dtype fp32"}, [&] { a.out.dtype = fp32; });
  refused(paged, {"block_table has dtype fp32", "int32"}, [&] { a.block_table.dtype = fp32; });
  refused(dense, {"v is on cpu", "cuda:0"}, [&] { a.v.device = {}; });
  refused(paged, {"cache_lens is on cuda:1"}, [&] { a.cache_lens.device.index = 1; });
}

TEST_F(Launches, NameABadLayout) {
  const auto shift = [](Tensor& t, int bytes) { t.data = static_cast<char*>(t.data) + bytes; };
  constexpr ErrorCode layout = ErrorCode::layout;
  refused(dense, {"q has strides", "last stride"}, [&] { a.q.strides[3] = 2; }, layout);
  refused(dense, {"k is at", "16 bytes"}, [&] { a.k.strides[1] += 4; }, layout);
  refused(dense, {"v is at", "16 bytes"}, [&] { shift(a.v, 2); }, layout);
  refused(paged, {"cache_lens is at", "int32"}, [&] { shift(a.cache_lens, 2); }, layout);
  refused(dense, {"out is written to"}, [&] { a.out.strides[1] = 0; });
}

TEST_F(Launches, NameAnOverlapOfWhatIsWritten) {
  constexpr ErrorCode layout = ErrorCode::layout;
  const auto append = [&] { a.k_new = a.v_new = unread_tensor(fp16, {20, 2, 64}); };
  const auto past = [](const Tensor& t, int bytes) { return static_cast<char*>(t.data) + bytes; };
  refused(dense, {"out is written to", "repeat"}, [&] { a.out.strides[1] = 3 * 64; });
  refused(dense, {"out overlaps q"}, [&] { a.out.data = past(a.q, 128); }, layout);
  refused(dense, {"out overlaps v"}, [&] { a.out.data = a.v.data; }, layout);
  refused(varlen, {"lse overlaps out", "both"}, [&] {
    a.lse = Tensor::contiguous(past(a.out, 20 * 4 * 128 - 4), fp32, a.q.device, {20, 4});
  });
  refused(
      paged, {"k_new overlaps v", "copy it"}, [&] { append(), a.k_new.data = a.v.data; }, layout);
  refused(paged, {"v overlaps k", "both"}, [&] { append(), a.v.data = past(a.k, 128); });
  refused(paged, {"out overlaps k", "both"}, [&] { append(), a.out.data = a.k.data; });
  refused(paged, {"workspace overlaps cache_lens"}, [&] {
    a.num_splits = 4;
    a.workspace.data = past(a.cache_lens, -64);
  });
}

/// Against a list of the bytes of each, so views that interleave must pass.
TEST_F(Launches, OverlapsAreFoundExactly) {
  const Kernel kernel =
      rig.runtime.get_kernel({.q_heads = 3, .head_dim = 8}, fp16,
                             {.target = rig.on_fake.target, .prefill = "warp", .decode = "none"});
  std::mt19937 random(1);
  std::array<int, 3> verdicts{};
  for (int trial = 0; trial < 3000; ++trial) {
    a = arguments_for(kernel.shape(), 2, 3, 2);
    char* const start = static_cast<char*>(a.k.data);
    const auto scatter = [&](Tensor& t) {
      const int first = int(random() % 64);
      t.data = start + 2 * std::ptrdiff_t{first};
      for (int axis = 0; axis < 3; ++axis) t.strides[axis] = int(random() % 400) - 200;
      std::multiset<std::int64_t> elements;
      for (std::int64_t i = 0; i < 2 * t.shape[1] * 24; ++i) {
        elements.insert(first + i % 8 + i / 8 % 3 * t.strides[2] + i / 24 % 2 * t.strides[0] +
                        i / 48 * t.strides[1]);
      }
      return elements;
    };
    const std::multiset<std::int64_t> out = scatter(a.out), k = scatter(a.k);
    const auto launch = [&] { kernel.launch(a); };
    if (std::ranges::adjacent_find(out) != out.end()) {
      ASSERT_TRUE(rejects({"repeat"}, launch)) << trial;
      ++verdicts[0];
    } else if (std::ranges::find_first_of(out, k) != out.end()) {
      ASSERT_TRUE(fails(ErrorCode::layout, {"out overlaps k"}, launch)) << trial;
      ++verdicts[1];
    } else {
      ASSERT_NO_THROW(launch()) << trial;
      ++verdicts[2];
    }
  }
  EXPECT_GT(std::ranges::min(verdicts), 20);
}

TEST_F(Launches, NameAMissingArgument) {
  Shape turned = varlen;
  turned.rope = Rope::neox;
  refused(dense, {"out is missing"}, [&] { a.out = {}; });
  refused(dense, {"k has shape", "null"}, [&] { a.k.data = nullptr; });
  refused(varlen, {"cu_seqlens_q is missing"}, [&] { a.cu_seqlens_q = {}; });
  refused(turned, {"rope_sin is missing"}, [&] { a.rope_sin = {}; });
  refused(paged, {"block_table is missing"}, [&] { a.block_table = {}; });
  refused(paged, {"give cu_seqlens_q"}, [&] { a.cu_seqlens_q = {}; });
  refused(paged, {"v_new is missing"}, [&] { a.k_new = unread_tensor(fp16, {20, 2, 64}); });
}

TEST_F(Launches, NameAnArgumentThatWouldBeIgnored) {
  const Tensor per_head = unread_tensor(fp32, {4});
  refused(dense, {"window is given", "Mask::window"}, [&] { a.window.left = 3; });
  refused(dense, {"softcap is given"}, [&] { a.softcap = 30; });
  refused(dense, {"sinks is given"}, [&] { a.sinks = per_head; });
  refused(dense, {"alibi_slopes is given"}, [&] { a.alibi_slopes = per_head; });
  refused(dense, {"rope_cos is given"}, [&] { a.rope_cos = per_head; });
  refused(dense, {"k_scale is given", "fp8"}, [&] { a.k_scale.value = 2; });
  refused(dense, {"zero_padding is given", "cu_seqlens_q"}, [&] { a.zero_padding.out = true; });
  refused(varlen, {"zero_padding is given", "lse"}, [&] { a.zero_padding.lse = true; });
  refused(varlen, {"k_new is given", "paged"}, [&] { a.k_new = a.k; });
  refused(paged, {"cu_seqlens_k is given"}, [&] { a.cu_seqlens_k = a.cu_seqlens_q; });
}

TEST_F(Launches, NameABadValueOrASmallWorkspace) {
  refused(dense, {"scale is nan"}, [&] { a.scale = NAN; });
  refused(paged, {"num_splits is -1"}, [&] { a.num_splits = -1; });
  refused(paged, {"workspace has", "workspace_size"}, [&] {
    a.num_splits = 4;
    a.k_new = a.v_new = unread_tensor(fp16, {20, 2, 64});  // The append must not run either.
    a.workspace.size = rig.get(paged).workspace_size_for(a) - 1;
  });
}

TEST_F(Launches, NoQueriesLaunchNothing) {
  for (const Shape& shape : {dense, varlen, paged}) {
    rig.get(shape).launch(arguments_for(shape, 2, 0, 32));
    rig.get(shape).launch(arguments_for(shape, 0, 0, 0));
  }
  EXPECT_EQ(rig.device.launches, 0);
}

TEST_F(Launches, AllocateNothing) {
  for (Shape shape : {dense, varlen, paged}) {
    shape.rope = Rope::neox;
    const Kernel kernel = rig.get(shape);
    a = arguments_for(shape, 2, 70000, 4096);
    EXPECT_EQ(allocations_in([&] { kernel.launch(a); }), 0) << name(shape.topology);
  }
  EXPECT_EQ(rig.device.launches, 2 + 2 + 4);
}

TEST_F(Launches, AScheduleSparesThePlannerAndAllocatesNothing) {
  const Kernel kernel = rig.get(paged);
  a = arguments_for(paged, 8, 100, 8192);
  const auto launches_of = [&](const std::function<void()>& action) {
    rig.device.launches = 0;
    EXPECT_EQ(allocations_in(action), 0);
    return int(rig.device.launches);
  };
  EXPECT_EQ(launches_of([&] { kernel.launch(a); }), 4);
  const Workspace memory{unread_tensor(fp16, {1}).data, kernel.schedule_size({8, 100})};
  EXPECT_EQ(launches_of([&] { a.schedule = kernel.schedule(a, memory); }), 3);
  EXPECT_EQ(launches_of([&] { kernel.launch(a); }), 3);
  EXPECT_LE(kernel.workspace_size_for(a), kernel.workspace_size({8, 100}));
}

TEST_F(Launches, TryLaunchAsksForTheWorkspaceThatALaunchWouldDoWithout) {
  const Kernel kernel = rig.get(varlen);
  a = arguments_for(varlen, 1, 64, 1 << 16);
  const std::size_t wanted = kernel.workspace_size_for(a);
  ASSERT_GT(wanted, 0);
  a.workspace.size = wanted - 1;
  EXPECT_EQ(kernel.try_launch(a), wanted);
  EXPECT_EQ(rig.device.launches, 0);
  a.workspace.size = wanted;
  EXPECT_EQ(kernel.try_launch(a), 0);
  EXPECT_EQ(rig.device.launches, 3);
}

TEST_F(Launches, AScheduleNeedsPagesAndMemoryOfItsOwn) {
  const Kernel kernel = rig.get(paged);
  a = arguments_for(paged, 8, 100, 8192);
  const std::size_t size = kernel.schedule_size({8, 100});
  EXPECT_TRUE(rejects({"schedule has 100 bytes", "Kernel::schedule_size"},
                      [&] { kernel.schedule(a, {a.workspace.data, 100}); }));
  EXPECT_TRUE(rejects({"schedule overlaps cache_lens"},
                      [&] { kernel.schedule(a, {a.cache_lens.data, size}); }));
  EXPECT_TRUE(rejects({"paged"}, [&] { rig.get(varlen).schedule(a, {a.workspace.data, size}); }));
  EXPECT_EQ(rig.device.launches, 0);
  a.schedule = kernel.schedule(a, {a.workspace.data, size});
  EXPECT_TRUE(rejects({"workspace overlaps schedule"}, [&] { kernel.launch(a); }));
}

TEST_F(Launches, KilnCheckNamesTheFirstBadLengthOrPage) {
  set_variable("KILN_CHECK", "1");
  Rig checking(cache_dir);
  const Kernel kernel = checking.get(paged);
  using Values = std::vector<int>;
  const auto launching = [&](Values offsets, Values lengths, Values table) {
    return [=, &kernel]() mutable {
      Arguments call = arguments_for(paged, 2, 20, 32);
      call.cu_seqlens_q.data = offsets.data();
      call.cache_lens.data = lengths.data();
      call.block_table.data = table.data();
      kernel.launch(call);
    };
  };
  const Values offsets{0, 5, 20}, lengths{16, 32}, table{0, -7, 8, 9};
  EXPECT_TRUE(rejects({"cu_seqlens_q[2] is 4"}, launching({0, 5, 4}, lengths, table)));
  EXPECT_TRUE(rejects({"cu_seqlens_q[1] is 21"}, launching({0, 21, 22}, lengths, table)));
  EXPECT_TRUE(rejects({"cache_lens[0] is -1"}, launching(offsets, {-1, 33}, table)));
  EXPECT_TRUE(rejects({"cache_lens[1] is 33", "32"}, launching(offsets, {16, 33}, table)));
  EXPECT_TRUE(rejects({"block_table[0][1] is -7"}, launching(offsets, {17, 32}, table)));
  EXPECT_TRUE(rejects({"block_table[1][0] is 10"}, launching(offsets, lengths, {0, 1, 10, 11})));
  EXPECT_EQ(checking.device.launches, 0);
  launching(offsets, lengths, table)();  // No query sees the entry of -7.
  EXPECT_GT(checking.device.launches, 0);
}

TEST_F(Launches, KilnCheckNamesASequenceOutsideItsTable) {
  Rig checking(cache_dir, {.check = true});
  std::array offsets{0, 5, 20};
  std::array lengths{16, 16}, rows{1, 0}, starts{1, 0};
  std::array table{0, -7, -7, 9};
  a = arguments_for(paged, 2, 20, 32);
  a.table_rows = a.table_starts = a.cache_lens;
  a.cu_seqlens_q.data = offsets.data();
  a.cache_lens.data = lengths.data();
  a.block_table.data = table.data();
  a.table_rows.data = rows.data();
  a.table_starts.data = starts.data();
  const auto launch = [&] { checking.get(paged).launch(a); };
  EXPECT_NO_THROW(launch());
  starts[0] = 0;
  EXPECT_TRUE(rejects({"block_table[1][0] is -7"}, launch));
  starts[0] = 3;
  EXPECT_TRUE(rejects({"table_starts[0] is 3", "2 columns"}, launch));
  rows[0] = 2;
  EXPECT_TRUE(rejects({"table_rows[0] is 2", "2 rows"}, launch));
}

TEST_F(Launches, KilnCheckNamesAMaskThatIsTooShort) {
  Shape shape = varlen;
  shape.variant = Variant::tensor_mask(boolean, 2);
  Rig checking(cache_dir, {.check = true});
  std::array offsets{0, 5, 20};
  a = arguments_for(shape, 2, 20, 20);
  a.cu_seqlens_q.data = a.cu_seqlens_k.data = offsets.data();
  const auto launching = [&](std::int64_t queries, std::int64_t keys) {
    a.variant = {{"attn_mask", unread_tensor(boolean, {queries, keys})}};
    return [&] { checking.get(shape).launch(a); };
  };
  EXPECT_TRUE(rejects({"14 queries", "attn_mask", "sequence 1 has 15"}, launching(14, 15)));
  EXPECT_TRUE(rejects({"4 keys", "sequence 0 has 5"}, launching(1, 4)));
  EXPECT_NO_THROW(launching(1, 15)());
}

TEST_F(Launches, TheWorkspaceSizeServesEveryLaunchWithinItsBounds) {
  std::mt19937_64 random(1);
  // Small numbers as often as large ones.
  const auto up_to = [&](std::int64_t most) {
    return std::int64_t(random() % (most + 1)) >> random() % 8;
  };
  for (int trial = 0; trial < 20000; ++trial) {
    Shape shape = std::array{dense, varlen, paged, paged}[random() % 4];
    shape.kv_heads = 1 << random() % 3 * 3;
    shape.q_heads = shape.kv_heads * std::array{1, 7, 71}[random() % 3];
    shape.rope = Rope(random() % 2);
    const LaunchBounds bounds{1 + up_to(600), up_to(9000), up_to(1 << 18),
                              random() % 2 == 0 ? 0 : int(up_to(128)), random() % 2 == 0};
    const std::int64_t batch = 1 + up_to(bounds.batch - 1);
    const std::int64_t sharing = shape.topology == Topology::dense ? batch : 1;
    const std::int64_t keys = up_to(shape.page_size != 0 ? 1 << 20 : bounds.kv_tokens / sharing);
    a = arguments_for(shape, batch, up_to(bounds.q_tokens / sharing), keys);
    a.num_splits = int(up_to(bounds.num_splits));
    a.batch_invariant = bounds.batch_invariant && random() % 2 == 0;
    const Kernel kernel = rig.get(shape);
    ASSERT_LE(kernel.workspace_size_for(a), kernel.workspace_size(bounds)) << "trial " << trial;
  }
}

TEST_F(Launches, TheWorkspaceDoesNotGrowWithQueriesTimesKeys) {
  for (Shape shape : {dense, varlen, paged}) {
    const auto size = [&](std::int64_t tokens) {
      return rig.get(shape).workspace_size({.batch = 8, .q_tokens = tokens, .kv_tokens = tokens});
    };
    EXPECT_EQ(size(1 << 20), size(1 << 10));
    shape.rope = Rope::neox;
    EXPECT_LE(size(1 << 20), size(1 << 10) << 10);
  }
}

}  // namespace
}  // namespace kiln::test
