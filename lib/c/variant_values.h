// A variant's values, kept between launches so that a launch need not build them.
#pragma once

#include <atomic>
#include <string_view>
#include <vector>

#include "kiln/c_api.h"
#include "kiln/kernel.h"

/// `Arguments` owns its values, and a copy would allocate. So there is a spare set to lend.
struct kiln_variant_values {
 public:
  using Value = decltype(kiln::VariantValue::value);

  void set(std::string_view name, const Value& value);

  /// Puts the values, if there are any, into the arguments for as long as it lives.
  class Loan {
   public:
    Loan(const kiln_variant_values* from, kiln::Arguments& to);
    ~Loan();
    Loan(const Loan&) = delete;
    Loan& operator=(const Loan&) = delete;

   private:
    const kiln_variant_values* lender_ = nullptr;
    kiln::Arguments& borrower_;
  };

 private:
  std::vector<kiln::VariantValue> values_;
  mutable std::vector<kiln::VariantValue> spare_;  ///< The same, unless it is lent.
  mutable std::atomic_flag lent_;
};
