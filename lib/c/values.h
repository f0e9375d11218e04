// C's numbers, strings and tensors as C++'s. `field` is for the message if one is refused.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/fail.h"
#include "kiln/c_api.h"
#include "kiln/shape.h"

namespace kiln::c {

// Each of these gives nothing for 0, the default.
std::optional<bool> to_switch(const char* field, kiln_switch value);
template <class Enum>
std::optional<Enum> to_enum(const char* field, std::int32_t value);
std::optional<Device> to_device(kiln_device device);

/// A switch whose default is off.
inline bool to_flag(const char* field, kiln_switch value) {
  return to_switch(field, value).value_or(false);
}

inline std::string to_text(const char* text) { return text != nullptr ? text : ""; }

template <class T>
std::span<const T> to_span(const char* field, const T* items, std::size_t count) {
  if (items == nullptr && count != 0) reject("{} is null, but its count is {}", field, count);
  return {items, count};
}

std::vector<std::filesystem::path> to_paths(const char* field, const char* const* paths,
                                            std::size_t count);

/// Checks only what a `Tensor` could not hold, or would pass over. The launch checks the rest.
Tensor to_tensor(const char* field, const kiln_tensor& tensor);

kiln_device from_device(Device device);

}  // namespace kiln::c
