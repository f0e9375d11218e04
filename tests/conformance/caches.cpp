// An engine's own cache: its table, its formats of FP8, and writes by slot.
#include <cmath>
#include <numeric>

#include "tests/conformance/suite.h"

namespace kiln::test {
namespace {

using reference::fill;
using reference::read;
using reference::Trial;
using reference::write;

TEST_P(Conformance, SequencesMayLieAnywhereInALargerTableOrSpan) {
  for (const Topology topology : {Topology::varlen, Topology::paged}) {
    Workload workload = standard(topology, Mask::causal, {{1, 700}, {40, 90}, {0, 5}, {3, 0}});
    workload.indirect = true;
    EXPECT_TRUE(is_right(workload));
    workload.sequences.back().kv = 20;
    workload.append = true;
    EXPECT_TRUE(is_right(workload));
  }
}

TEST_P(Conformance, ASequenceOutsideTheTableHasNoKeys) {
  Workload workload = standard(Topology::paged, Mask::causal, {{1, 40}, {prefilled, 40}});
  workload.indirect = workload.append = true;
  workload.index_dtype = DType::int64;
  for (const auto member : {&Arguments::table_rows, &Arguments::table_starts}) {
    for (const double outside : {-1.0, 5.0, 0x1p32 + 1}) {
      Call call = make_call(workload), after = call;
      fill(call.arguments.*member, outside);
      const Trial trial(kernel_for(GetParam(), call.shape, call.dtype), call);
      trial.launch();
      trial.download(after);
      EXPECT_TRUE(all_near(after.arguments.out, 0)) << outside;
      const std::size_t pool = call.block_of(call.arguments.k);
      EXPECT_TRUE(after.blocks()[pool] == call.blocks()[pool]) << outside;
    }
  }
}

/// The slots of an append's rows, put in the place of its `lse`.
Tensor slots_of(const Call& call) {
  const Tensor slots =
      Tensor::contiguous(call.arguments.lse.data, DType::int32, {}, {call.arguments.q.shape[0]});
  for (const reference::Sequence& s : sequences_of(call)) {
    for (std::int64_t token = 0; token < s.q_len; ++token) {
      write(slots, {s.q_start + token}, double(slot_of(call, s, s.position(token))));
    }
  }
  return slots;
}

TEST_P(Conformance, AWriteBySlotStoresWhatAnAppendDoes) {
  Workload workload = standard(Topology::paged, Mask::causal, {{20, 45}, {3, 64}});
  workload.append = true;
  workload.layout = reference::Layout::heads_first;
  Call call = make_call(workload);
  Tensor slots = slots_of(call);
  const Call appended = run(call);

  // Three rows are skipped: before the pool, after it, and past the last slot.
  const std::array skipped{read(slots, {0}), read(slots, {7}), read(slots, {22})};
  write(slots, {0}, -1);
  write(slots, {7}, double(call.arguments.k.shape[0] * 16));
  for (const double slot : skipped) {
    const auto page = std::int64_t(slot) / 16, row = std::int64_t(slot) % 16;
    for (const Tensor& pool : {appended.arguments.k, appended.arguments.v}) {
      fill(reference::slice(reference::slice(pool, 0, page, 1), 1, row, 1), NAN);
    }
  }

  const Trial trial(kernel_for(GetParam(), call.shape, call.dtype), call);
  const Arguments& a = trial.arguments();
  slots = Tensor::contiguous(a.lse.data, DType::int32, a.lse.device, {22});
  runtime()
      .get_write_kernel(call.shape, call.dtype, {.target = GetParam().options.target})
      .launch({a.k_new, a.v_new, a.k, a.v, slots});
  trial.download(call);
  EXPECT_TRUE(identical(call.arguments.k, appended.arguments.k, /*nan_is_nan=*/true));
  EXPECT_TRUE(identical(call.arguments.v, appended.arguments.v, /*nan_is_nan=*/true));
}

Workload scaled_decodes(DType kv_dtype, DType scale_dtype, std::int64_t group) {
  Workload workload = standard(Topology::paged, Mask::causal, {{1, 300}, {3, 70}});
  workload.shape.kv_dtype = kv_dtype;
  workload.shape.scale_dtype = scale_dtype;
  workload.shape.scale_group = group;
  return workload;
}

/// A few keys take all the weight, and others have far greater scales than theirs.
TEST_P(Conformance, PackedRowsMayHaveScalesOfAnySize) {
  // AMD's matrix units get keys that are rounded to bf16, which logits this wide would magnify.
  // There the keys' scales are powers of two, and so that rounding is exact.
  const TargetInfo& target = runtime().target({.target = GetParam().options.target})->info();
  const bool rounds_keys = target.matrix_unit != MatrixUnit::none && !target.loads_codes;
  Workload workload = scaled_decodes(DType::int8, DType::fp32, 0);
  workload.dtype = DType::bf16;
  for (const auto layout : {reference::Layout::contiguous, reference::Layout::sliced}) {
    workload.layout = layout;
    Call call = make_call(workload);
    call.arguments.scale = 2;
    if (const Tensor& scales = call.arguments.k_group_scales; rounds_keys) {
      reference::generate(scales,
                          [&](const Index& i) { return std::exp2(std::logb(read(scales, i))); });
    }
    const Tensor& scales = call.arguments.v_group_scales;
    reference::generate(scales, [&](const Index& i) {
      return std::ldexp(read(scales, i) * (i[1] % 3 - 0.5), int((i[0] + 7 * i[1]) % 60) - 30);
    });
    EXPECT_TRUE(matches_reference(run(call)));
  }
}

TEST_P(Conformance, PackedRowsMayEndInTheirScales) {
  Workload workload = scaled_decodes(DType::int8, DType::fp32, 0);
  workload.dtype = DType::bf16;
  workload.layout = reference::Layout::sliced;
  Call call = make_call(workload);
  Arguments& a = call.arguments;
  for (auto [rows, scales] : {std::tie(a.k, a.k_group_scales), std::tie(a.v, a.v_group_scales)}) {
    const Tensor apart = scales;
    scales.data = static_cast<std::byte*>(rows.data) + 128;
    for (int axis = 0; axis < 3; ++axis) scales.strides[axis] = rows.strides[axis] / 4;
    reference::generate(scales, [&](const Index& i) { return read(apart, i); });
  }
  EXPECT_TRUE(matches_reference(run(call)));
}

TEST_P(Conformance, PackedRowsMayHaveAnyFp8ScaleAtAnyAddress) {
  Workload workload = scaled_decodes(DType::fp4, DType::fp8, 16);
  workload.layout = reference::Layout::sliced;
  for (const int shift : {0, 1}) {
    Call call = make_call(workload);
    Tensor& scales = call.arguments.v_group_scales;
    const Tensor wider = call.allocate(DType::fp8, {scales.shape[0], scales.shape[1], 2, 12});
    scales = reference::slice(wider, 3, shift, 8);
    reference::generate(scales, [](const Index& i) {
      return std::ldexp(i[1] % 2 == 0 ? 1.75 : -1.25, int(i[2] == 0 ? i[3] + 1 : -i[3] - 2));
    });
    EXPECT_TRUE(matches_reference(run(call))) << shift;
  }
}

/// With one key, the result is its value. The reference decodes each by itself.
TEST_P(Conformance, EveryValueOfTheOtherFp8FormatsIsReadExactly) {
  for (const DType format : {DType::fp8_e5m2, DType::fp8_e4m3fnuz}) {
    Workload workload = standard(Topology::dense, Mask::full, {{1, 1}, {1, 1}});
    workload.shape.q_heads = workload.shape.kv_heads = 2;
    workload.shape.head_dim = 64;
    workload.shape.kv_dtype = format;
    Call call = make_call(workload);
    call.arguments.v_scale = {};
    auto* codes = static_cast<std::uint8_t*>(call.arguments.v.data);
    std::iota(codes, codes + 256, 0);
    // AMD's matrix units may read the subnormal numbers of fp16 as zero, and so those of e5m2.
    if (format == DType::fp8_e5m2 && GetParam().name.starts_with("emulator_")) {
      for (const int code : {1, 2, 3}) codes[code] = codes[128 + code] = 0;
    }
    const Call result = run(call);
    EXPECT_TRUE(identical(result.arguments.out, result.arguments.v, /*nan_is_nan=*/true))
        << name(format);
  }
}

}  // namespace
}  // namespace kiln::test
