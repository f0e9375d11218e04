#pragma once

#include <algorithm>
#include <span>

#include "kiln/dispatch.h"
#include "kiln/runtime.h"

namespace kiln::cli {

/// The candidates for one phase of a shape. Each is spelt with all of its knobs, so it has one
/// name, which means the same to a release with other defaults.
struct Space {
  Shape shape;  ///< Normalised.
  DType dtype;
  const TargetInfo& target;
  bool decode;

  std::string phase() const { return decode ? "decode" : "prefill"; }

  KernelOptions forcing(const std::string& kernel) const {
    KernelOptions options{.target = target.name};
    (decode ? options.decode : options.prefill) = kernel;
    return options;
  }

  /// Of the default, if `kernel` is empty. Throws if it cannot serve the shape.
  std::string full_name(const std::string& kernel = {}) const {
    const ChosenKernel chosen = explain(kernel);
    return spell(chosen.kernel, chosen.knobs);
  }

  /// What fits of each change to one knob: with the later knobs as they are, and with the defaults
  /// that then follow. Some may come twice.
  std::vector<std::string> neighbours(const std::string& kernel) const {
    const ChosenKernel from = explain(kernel);
    std::vector<std::string> found;
    for (std::size_t i = 0; i < from.knobs.size(); ++i) {
      for (const int value : from.knobs[i].choices) {
        if (value == from.knobs[i].value) continue;
        std::vector<Knob> knobs = from.knobs;
        knobs[i].value = value;
        add_if_fits(found, spell(from.kernel, knobs));
        add_if_fits(found, spell(from.kernel, std::span(knobs).first(i + 1)));
      }
    }
    return found;
  }

 private:
  ChosenKernel explain(const std::string& kernel) const {
    const KernelOptions forced = forcing(kernel);
    const Dispatch dispatch = explain_dispatch(shape, dtype, target, forced.prefill, forced.decode);
    return *std::ranges::find(dispatch.chosen, phase(), &ChosenKernel::phase);
  }

  static std::string spell(std::string kernel, std::span<const Knob> knobs) {
    for (const Knob& knob : knobs) kernel += ':' + knob.name + '=' + std::to_string(knob.value);
    return kernel;
  }

  void add_if_fits(std::vector<std::string>& found, const std::string& kernel) const try {
    found.push_back(full_name(kernel));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_argument) throw;
  }
};

}  // namespace kiln::cli
