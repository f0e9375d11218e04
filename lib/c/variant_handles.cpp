#include "lib/c/variant_values.h"

#include <algorithm>

#include "lib/c/boundary.h"
#include "lib/c/handles.h"
#include "lib/c/request.h"
#include "lib/c/sized.h"
#include "lib/c/values.h"

void kiln_variant_values::set(std::string_view name, const Value& value) {
  const auto found = std::ranges::find(values_, name, &kiln::VariantValue::name);
  if (found != values_.end()) {
    found->value = spare_[found - values_.begin()].value = value;
    return;
  }
  // Both grow or neither does, even if memory runs out.
  auto grown = values_;
  grown.push_back({std::string(name), value});
  spare_ = std::vector(grown);
  values_ = std::move(grown);
}

kiln_variant_values::Loan::Loan(const kiln_variant_values* from, kiln::Arguments& to)
    : borrower_(to) {
  if (from == nullptr) return;
  if (from->lent_.test_and_set(std::memory_order_acquire)) {
    to.variant = from->values_;  // Another thread is launching with the spare.
    return;
  }
  lender_ = from;
  to.variant.swap(from->spare_);
}

kiln_variant_values::Loan::~Loan() {
  if (lender_ == nullptr) return;
  borrower_.variant.swap(lender_->spare_);
  lender_->lent_.clear(std::memory_order_release);
}

using namespace kiln::c;

kiln_status kiln_variant_values_create(kiln_variant_values** values) {
  return guard([&] {
    kiln_variant_values*& handle = result("values", values);
    handle = new kiln_variant_values;
  });
}

kiln_status kiln_variant_values_set_int(kiln_variant_values* values, const char* name,
                                        int64_t value) {
  return guard([&] { deref("values", values).set(&deref("name", name), value); });
}

kiln_status kiln_variant_values_set_float(kiln_variant_values* values, const char* name,
                                          double value) {
  return guard([&] { deref("values", values).set(&deref("name", name), value); });
}

kiln_status kiln_variant_values_set_tensor(kiln_variant_values* values, const char* name,
                                           const kiln_tensor* tensor) {
  return guard([&] {
    deref("values", values).set(&deref("name", name), to_tensor("tensor", deref("tensor", tensor)));
  });
}

void kiln_variant_values_destroy(kiln_variant_values* values) { delete values; }

namespace kiln::c {
namespace {

VariantSource to_variant_source(const kiln_variant_source& given) {
  VariantSource source{.score = to_text(given.score),
                       .mask = to_text(given.mask),
                       .first_key = to_text(given.first_key),
                       .last_key = to_text(given.last_key)};
  for (const auto& parameter : to_span("parameters", given.parameters, given.parameter_count)) {
    require_zero("reserved", parameter.reserved);
    source.parameters.push_back({to_text(parameter.name),
                                 to_enum<DType>("dtype", parameter.dtype).value_or(DType::fp32),
                                 to_text(parameter.axes)});
  }
  return source;
}

}  // namespace
}  // namespace kiln::c

using namespace kiln::c;

kiln_status kiln_variant_create(const kiln_variant_source* source, kiln_variant** variant) {
  return guard([&] {
    kiln_variant*& handle = result("variant", variant);
    handle = new kiln_variant{kiln::Variant(to_variant_source(read_sized("source", source)))};
  });
}

kiln_status kiln_variant_tensor_mask(kiln_dtype dtype, int32_t rank, kiln_variant** variant) {
  return guard([&] {
    kiln_variant*& handle = result("variant", variant);
    handle = new kiln_variant{kiln::Variant::tensor_mask(require_dtype(dtype), rank)};
  });
}

kiln_status kiln_variant_from_json(const char* json, kiln_variant** variant) {
  return guard([&] {
    kiln_variant*& handle = result("variant", variant);
    handle = new kiln_variant{kiln::Variant::from_json(&deref("json", json))};
  });
}

void kiln_variant_destroy(kiln_variant* variant) { delete variant; }
