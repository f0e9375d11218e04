// Where libraries may lie, as glob patterns.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

/// Of libkiln.
const std::filesystem::path& library_directory();

/// A pattern that matches `text` alone.
std::string literal(std::string_view text);

/// The files that match, from the one with the highest version numbers in its path.
std::vector<std::filesystem::path> matches(const std::string& pattern);
/// The first of those. Empty if there is none.
std::filesystem::path newest_match(const std::string& pattern);

/// The ways in which a vendor's toolkit is installed.
struct Toolkit {
  std::vector<const char*> variables;  ///< That name its prefix.
  const char* libraries;               ///< Under such a prefix.
  std::vector<const char*> wheels;     ///< Under site-packages.
  std::vector<const char*> usual;      ///< Under the root.
};

/// What the user has chosen or activated comes first, and the system's last.
std::vector<std::string> directories_of(const Toolkit& toolkit, const std::string& system_root);

}  // namespace kiln
