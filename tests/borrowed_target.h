#pragma once

#include <memory>
#include <utility>

#include "kiln/target.h"

namespace kiln::test {

/// A target with a description of its own, and the compiler and devices of another.
class BorrowedTarget final : public Target {
 public:
  /// `device`, if there is one, stands for all of the lender's.
  BorrowedTarget(TargetInfo info, std::shared_ptr<Target> lender,
                 std::shared_ptr<Context> device = nullptr)
      : info_(std::move(info)), lender_(std::move(lender)), device_(std::move(device)) {}

  const TargetInfo& info() const override { return info_; }
  Compiler& compiler() override { return lender_->compiler(); }
  std::shared_ptr<Context> context(std::optional<int> index) override {
    return device_ ? device_ : lender_->context(index);
  }

 private:
  TargetInfo info_;
  std::shared_ptr<Target> lender_;
  std::shared_ptr<Context> device_;
};

}  // namespace kiln::test
