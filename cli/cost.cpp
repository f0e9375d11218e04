#include "cli/cost.h"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <string>

#include "base/fail.h"
#include "base/stored_row.h"
#include "cli/report.h"

namespace kiln::cli {
namespace {

constexpr double unlimited = std::numeric_limits<double>::infinity();

/// The number that follows `label` in a file, or that starts the file if there is no label.
double limit_in(const char* path, std::string_view label = {}) {
  std::ifstream file(path);
  for (std::string word; !label.empty() && word != label && file >> word;) continue;
  double limit = 0;
  return file >> limit ? limit : unlimited;
}

/// A container's limit does not show in /proc/meminfo.
double available_memory() {
  return std::min({limit_in("/proc/meminfo", "MemAvailable:") * 1024,
                   limit_in("/sys/fs/cgroup/memory.max"),
                   limit_in("/sys/fs/cgroup/memory/memory.limit_in_bytes")});
}

double bytes_per_key(const Shape& shape, bool latent = false) {
  const auto row_bytes = [&](std::int64_t dim) {
    const StoredRow row = stored_row(shape, dim);
    return row.elements * size_of(*shape.kv_dtype) +
           row.scales * size_of(shape.scale_dtype.value_or(DType::fp32)) +
           row.tail * size_of(DType::bf16);
  };
  return double(shape.kv_heads) *
         double(row_bytes(shape.head_dim) + (latent ? 0 : row_bytes(shape.v_head_dim)));
}

/// Errs on the high side: the tensors are held as they were, as they become and for the kernel, and
/// new keys or RoPE's tables and workspace can add as much as one of those.
double memory_needed(const Shape& shape, DType dtype, const Sizes& sizes) {
  constexpr double bookkeeping = 32;  // Lengths, tables and the reference's scores.
  const std::int64_t page_size =
      shape.page_size == whole_sequence ? sizes.lengths.kv : shape.page_size;
  const auto batch = double(sizes.batch), page = double(std::max<std::int64_t>(page_size, 1));
  const double pages = batch * std::ceil(double(sizes.lengths.kv) / page) + 1;
  const double rows = batch * double(sizes.lengths.q) * double(shape.q_heads);
  // A query, its output and LSE, and a partial result for each split.
  const auto row_bytes =
      double((shape.head_dim + shape.v_head_dim) * std::max(size_of(dtype), size_of(DType::bf16)) +
             (1 + sizes.num_splits * shape.v_head_dim) * sizeof(float));
  const double lists = batch * double(sizes.lengths.q) * double(sizes.list_heads) *
                       double(sizes.entries) * sizeof(int);
  return 4 * (lists + rows * row_bytes + pages * (page * bytes_per_key(shape) + bookkeeping));
}

/// The pairs (i, j) with j <= i + diagonal.
double pairs_up_to(const reference::Lengths& lengths, double diagonal) {
  const auto triangle = [](double side) { return side > 0 ? side * (side + 1) / 2 : 0; };
  const auto q = double(lengths.q), kv = double(lengths.kv);
  const auto from = [&](double d) { return triangle(d + q) - triangle(d); };
  return from(diagonal) - from(diagonal - kv);
}

}  // namespace

Cost launch_cost(const Shape& shape, const Sizes& sizes) {
  const auto q = double(sizes.lengths.q), kv = double(sizes.lengths.kv);
  const auto side = [](std::int64_t given, double most) {
    return given < 0 ? most : std::min(double(given), most);
  };
  const double left = side(sizes.visible.left, kv), right = side(sizes.visible.right, q);
  const double listed =
      sizes.entries > 0 ? q * double(sizes.entries * shape.index_block) : unlimited;
  const double pairs = std::min(listed, pairs_up_to(sizes.lengths, kv - q + right) -
                                            pairs_up_to(sizes.lengths, kv - q - left - 1));
  const auto batch = double(sizes.batch);
  return {2 * batch * double(shape.q_heads) * double(shape.head_dim + shape.v_head_dim) * pairs,
          batch * std::min({kv, q + left, listed}) * bytes_per_key(shape, sizes.latent)};
}

Cost affordable_cost(const Shape& shape, DType dtype, std::span<const Sizes> sizes,
                     DeviceKind device, std::int64_t padding) {
  constexpr std::string_view mend = "lower --batch, --seq or the shape's sizes";
  double needed = memory_needed(shape, dtype, {1, {padding, 0}, {}, 0});
  Cost cost{};
  for (const Sizes& each : sizes) {
    needed += memory_needed(shape, dtype, each);
    const auto [flops, kv_bytes] = launch_cost(shape, each);
    cost = {cost.flops + flops, cost.kv_bytes + kv_bytes};
  }
  const double available = available_memory();
  if (needed > available) {
    reject("this run needs up to {} of memory, and {} is available; {}", with_unit(needed, "B"),
           with_unit(available, "B"), mend);
  }
  const double most_flops = device == DeviceKind::cpu ? 1e14 : 1e17;
  if (cost.flops > most_flops) {
    reject("one launch would take {}, and the limit on this device is {}; {}",
           with_unit(cost.flops, "FLOP"), with_unit(most_flops, "FLOP"), mend);
  }
  return cost;
}

}  // namespace kiln::cli
