#include "lib/launch/kv_format.h"

#include "base/fail.h"
#include "lib/shape/overlap.h"
#include "lib/shape/tensor_check.h"

namespace kiln {
namespace {

std::int64_t columns_of(const Named& rows) {
  return rows.tensor ? rows.tensor.shape[rows.tensor.rank - 1] : 0;
}

std::int64_t quantised_in(const KvTensors& rows) {
  return columns_of(rows.elements) * values_per_element(rows.elements.tensor.dtype);
}

}  // namespace

void read_format(const KvTensors& keys, const KvTensors& values, Shape& shape) {
  shape.kv_dtype = keys.elements.tensor.dtype;
  shape.kv_tail = columns_of(keys.tail);
  shape.v_head_dim = quantised_in(values) + columns_of(values.tail);
  if (!keys.scales.tensor) return;
  shape.scale_dtype = keys.scales.tensor.dtype;
  const std::int64_t groups = columns_of(keys.scales), quantised = quantised_in(keys);
  if (groups < 1 || quantised % groups != 0) {
    refuse(keys.scales.name, "has {} columns, which do not divide the {} values of a row of {}",
           groups, quantised, keys.elements.name);
  }
  shape.scale_group = groups == 1 && columns_of(values.scales) <= 1 ? 0 : quantised / groups;
}

void check_format(const Problem& problem, const KvTensors& rows, int dim,
                  std::span<const std::int64_t> leading, const char* axes, Device device) {
  for (const auto& [name, tensor] : {rows.scales, rows.tail}) {
    if (tensor && !problem.scaled()) refuse(name, "is given, but it needs Shape::scale_dtype");
  }
  const StoredRow row = stored_row(problem.shape, dim);
  const int rank = int(leading.size()) + 1;
  std::array<std::int64_t, Tensor::max_rank> extents{};
  std::ranges::copy(leading, extents.begin());
  const auto check = [&](const Named& given, DType dtype, std::int64_t columns, const char* named) {
    extents[rank - 1] = columns;
    return TensorCheck(given.name, given.tensor, device)
        .dtype(dtype)
        .shape(std::span(extents).first(rank), named)
        .rows();
  };
  const TensorCheck elements = check(rows.elements, problem.kv_dtype, row.elements, axes);
  if (!problem.scaled()) return;
  elements.aligned_to(4);
  extents = rows.elements.tensor.shape;
  check(rows.scales, *problem.shape.scale_dtype, row.scales,
        "the axes of its values, with one column for each group");
  if (row.tail > 0) {
    check(rows.tail, problem.dtype, row.tail, "the axes of its values, with the tail's columns")
        .aligned_to(16);
  } else if (rows.tail.tensor) {
    refuse(rows.tail.name, "is given, but by kv_tail all {} columns are quantised", dim);
  }
}

void check_writable(const Problem& problem, const KvTensors& keys, const KvTensors& values,
                    Device device) {
  const std::array all{keys.elements,   keys.scales,   keys.tail,
                       values.elements, values.scales, values.tail};
  // One scale for a whole row would be the value's, and then not fit the rest of the key.
  const bool same_groups =
      problem.shape.scale_group != 0 || quantised_in(keys) == quantised_in(values);
  for (std::size_t i = 0; i < all.size(); ++i) {
    const auto& [name, tensor] = all[i];
    if (!tensor) continue;
    TensorCheck(name, tensor, device).writable();
    for (std::size_t j = 0; j < i; ++j) {
      if (!overlap(tensor, all[j].tensor)) continue;
      if (j + 3 == i && same_rows(all[j].tensor, tensor) && (same_groups || !problem.scaled()))
        continue;
      refuse(name, "overlaps {}, and both are written to", all[j].name);
    }
  }
}

void check_latent_scales(const Tensor& keys, const Tensor& values, const Scale& k_scale,
                         const Scale& v_scale) {
  // What two tensors hold is known only to the device.
  const bool alike = k_scale.value == v_scale.value && !k_scale.tensor == !v_scale.tensor;
  if (alike || !overlap(keys, values)) return;
  refuse("v_scale", "differs from k_scale, but each value is written over its key; give one scale");
}

}  // namespace kiln
