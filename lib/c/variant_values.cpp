#include "lib/c/variant_values.h"

#include <algorithm>

#include "lib/c/boundary.h"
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
