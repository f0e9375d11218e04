// From a path to text. Failures throw `invalid_argument`, and leave it to the caller to name the
// file.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace kiln::warm {

/// The `config.json` of a model's folder; any other path as it is, but for a leading `~`.
std::filesystem::path file_at(const std::filesystem::path& given);

/// Of a file or a pipe, or for "-" of standard input. Never reads past the size limit.
std::string read_bytes(const std::filesystem::path& file);

/// In the encoding that a byte order mark gives, else in UTF-8.
std::string to_utf8(std::string_view bytes);

}  // namespace kiln::warm
