#include "lib/compile/search.h"

#include <dlfcn.h>
#include <glob.h>

#include <algorithm>
#include <cstring>
#include <ranges>
#include <span>

#include "base/environment.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

fs::path find_library_directory() {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(&find_library_directory), &info);
  std::error_code ignored;
  return fs::canonical(info.dli_fname != nullptr ? info.dli_fname : "", ignored).parent_path();
}

// Worked out at load time: the name is relative if the search path was, and programs change
// directory.
const fs::path own_directory = find_library_directory();

/// As a pattern. The variable is not Kiln's, so a value that cannot be expanded is no error.
std::string prefix_in(const char* variable) {
  const std::string value = environment(variable), home = environment("HOME");
  return literal(value.starts_with("~/") ? home + value.substr(1) : value);
}

}  // namespace

const fs::path& library_directory() { return own_directory; }

std::string literal(std::string_view text) {
  std::string pattern;
  for (const char c : text) {
    if (std::string_view("*?[{},\\").find(c) != std::string_view::npos) pattern += '\\';
    pattern += c;
  }
  return pattern;
}

std::vector<fs::path> matches(const std::string& pattern) {
  glob_t found{};
  std::vector<fs::path> files;
  glob(pattern.c_str(), GLOB_NOSORT | GLOB_BRACE, nullptr, &found);
  for (const char* match : std::span(found.gl_pathv, found.gl_pathc)) {
    std::error_code ignored;
    if (fs::is_regular_file(match, ignored)) files.emplace_back(match);
  }
  globfree(&found);
  std::ranges::sort(files, [](auto& a, auto& b) { return strverscmp(a.c_str(), b.c_str()) > 0; });
  return files;
}

fs::path newest_match(const std::string& pattern) {
  const std::vector<fs::path> files = matches(pattern);
  return files.empty() ? fs::path() : files.front();
}

std::vector<std::string> directories_of(const Toolkit& toolkit, const std::string& system_root) {
  const std::string system = literal(system_root);
  std::vector<std::string> directories;
  const auto add_wheels = [&](const std::string& site_packages) {
    for (const char* wheel : toolkit.wheels) directories.push_back(site_packages + wheel);
  };
  for (const char* variable : toolkit.variables) {
    if (const auto root = prefix_in(variable); !root.empty()) {
      directories.push_back(root + toolkit.libraries);
    }
  }
  // In a wheel, this library is in site-packages/kiln/lib.
  add_wheels(literal(own_directory.parent_path().parent_path().string()));
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const auto root = prefix_in(variable); !root.empty()) {
      directories.push_back(root + "/lib");
      add_wheels(root + "/lib/python3*/site-packages");
    }
  }
  const std::string search_path = literal(environment("LD_LIBRARY_PATH"));
  for (const auto entry : std::views::split(search_path, ':')) {
    if (!entry.empty()) directories.emplace_back(entry.begin(), entry.end());
  }
  directories.push_back(literal(own_directory.string()));
  for (const char* directory : toolkit.usual) directories.push_back(system + directory);
  directories.push_back(system + "/usr/lib/*-linux-gnu");
  directories.push_back(system + "/usr/lib64");
  if (const auto home = literal(environment("HOME")); !home.empty()) {
    add_wheels(home + "/.local/lib/python3*/site-packages");
  }
  add_wheels(system + "/usr/local/lib/python3*/*-packages");
  return directories;
}

}  // namespace kiln
