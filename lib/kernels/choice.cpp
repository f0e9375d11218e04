#include "lib/kernels/choice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "base/fail.h"

namespace kiln {
namespace {

std::optional<Knob> parse_setting(std::string_view text) {
  const std::size_t equals = text.find('=');
  if (equals == std::string_view::npos) return std::nullopt;
  Knob setting{std::string(text.substr(0, equals))};
  const auto [end, error] = std::from_chars(text.begin() + equals + 1, text.end(), setting.value);
  return error == std::errc() && end == text.end() ? std::optional(setting) : std::nullopt;
}

}  // namespace

Choice::Choice(std::string_view text) : kernel_(text.substr(0, text.find(':'))) {
  for (std::string_view rest = text.substr(kernel_.size()); !rest.empty();) {
    const std::string_view item = rest.substr(1, rest.find(':', 1) - 1);
    rest.remove_prefix(1 + item.size());
    const std::optional<Knob> setting = parse_setting(item);
    if (!setting || kernel_.empty()) {
      reject("cannot read the kernel '{}'; write it as 'tile' or 'tile:keys=64:stages=3'", text);
    }
    if (std::ranges::count(settings_, setting->name, &Knob::name) != 0) {
      reject("the kernel '{}' sets {} twice", text, setting->name);
    }
    settings_.push_back(*setting);
  }
}

int Choice::knob(KernelSpec& spec, std::string_view name, int usual,
                 std::initializer_list<int> choices) const {
  Knob& knob = spec.knobs.emplace_back(Knob{std::string(name), usual, choices});
  if (std::ranges::count(choices, usual) == 0) {
    knob.choices.insert(std::ranges::upper_bound(knob.choices, usual), usual);
  }
  // A tile policy never sees a value that it did not offer; `check` reports it.
  const auto setting = std::ranges::find(settings_, name, &Knob::name);
  if (setting != settings_.end() && std::ranges::count(knob.choices, setting->value) != 0) {
    knob.value = setting->value;
  }
  return knob.value;
}

void Choice::check(const KernelSpec& spec) const {
  for (const Knob& setting : settings_) {
    const auto knob = std::ranges::find(spec.knobs, setting.name, &Knob::name);
    if (knob == spec.knobs.end()) {
      std::vector<std::string_view> names(spec.knobs.size());
      std::ranges::transform(spec.knobs, names.begin(), &Knob::name);
      reject("the {} kernel has no knob '{}' for this shape; it has: {}", kernel_, setting.name,
             names.empty() ? "none" : fmt::to_string(fmt::join(names, ", ")));
    }
    if (knob->value != setting.value) {
      reject("the {} kernel's {} is set to {}; use one of {}", kernel_, setting.name, setting.value,
             fmt::join(knob->choices, ", "));
    }
  }
}

}  // namespace kiln
