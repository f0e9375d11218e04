// JSON as people and Python write it. Failures throw `invalid_argument`.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace kiln::warm {

using Json = nlohmann::json;

/// Takes comments, and `NaN` and `Infinity` as strings. A key that an object repeats with another
/// value is left `discarded`, so that it is an error only if it is read.
Json parse_json(std::string_view text);

/// Whether it is one value, and not several or a part of one.
bool is_one_value(std::string_view text);

/// Short, and safe for a terminal.
std::string shown(const Json& value);

}  // namespace kiln::warm
