// How a shape's keys and values are spread over their tensors.
#pragma once

#include <algorithm>

#include "kiln/kernel.h"

namespace kiln {

/// Whether k and v can have it, and then take scales.
constexpr bool is_quantised(DType dtype) {
  return is_fp8(dtype) || dtype == DType::int8 || dtype == DType::fp4;
}

constexpr std::int64_t values_per_element(DType dtype) { return dtype == DType::fp4 ? 2 : 1; }

/// A head's key or value: the values before its tail, and the last axis of each tensor.
struct StoredRow {
  std::int64_t quantised, elements, scales, tail;
};

/// `shape` is normalised, and `dim` is one of its head dims.
inline StoredRow stored_row(const Shape& shape, std::int64_t dim) {
  const std::int64_t front =
      shape.kv_tail > 0 ? std::min(dim, shape.head_dim - shape.kv_tail) : dim;
  const std::int64_t groups = shape.scale_group > 0 ? front / shape.scale_group : 1;
  return {front, front / values_per_element(*shape.kv_dtype), shape.scale_dtype ? groups : 0,
          dim - front};
}

/// A tensor, with the name of its argument.
struct Named {
  const char* name;
  const Tensor& tensor;
};

/// The tensors of K, of V, or of a second pool.
struct KvTensors {
  Named elements, scales, tail;
};

inline KvTensors keys_of(const Arguments& a) {
  return {{"k", a.k}, {"k_group_scales", a.k_group_scales}, {"k_tail", a.k_tail}};
}
inline KvTensors values_of(const Arguments& a) {
  return {{"v", a.v}, {"v_group_scales", a.v_group_scales}, {"v_tail", a.v_tail}};
}
inline KvTensors extra_keys_of(const Arguments& a) {
  return {{"extra_k", a.extra_k},
          {"extra_k_group_scales", a.extra_k_group_scales},
          {"extra_k_tail", a.extra_k_tail}};
}
inline KvTensors keys_of(const WriteArguments& a) {
  return {{"k_cache", a.k_cache}, {"k_group_scales", a.k_group_scales}, {"k_tail", a.k_tail}};
}
inline KvTensors values_of(const WriteArguments& a) {
  return {{"v_cache", a.v_cache}, {"v_group_scales", a.v_group_scales}, {"v_tail", a.v_tail}};
}

}  // namespace kiln
