// Paths as people write them where no shell reads them: in a `.env` file, or after `--flag=`.
#pragma once

#include <pwd.h>
#include <unistd.h>

#include <filesystem>
#include <string>

#include "base/environment.h"
#include "base/fail.h"
#include "base/text.h"

namespace kiln {

/// Of this user, if none is named. Empty if it is not known.
inline std::string home_of(const std::string& user) {
  if (user.empty()) return environment("HOME");
  std::string storage(16384, 0);
  passwd record{}, *found = nullptr;
  getpwnam_r(user.c_str(), &record, storage.data(), storage.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

/// With a leading `~` or `~user` replaced by that home. Throws `invalid_argument` if that is not
/// known, or if the path begins with a `$VARIABLE`; unless a file really has such a name.
inline std::filesystem::path expanded(const std::filesystem::path& path) {
  const std::string first(cut(path.native(), '/').first);
  if (first.starts_with('~')) {
    const std::string home = home_of(first.substr(1));
    if (!home.empty()) return home + path.native().substr(first.size());
  } else if (!first.starts_with('$')) {
    return path;
  }
  if (std::error_code ignored; first != "~" && std::filesystem::exists(first, ignored)) return path;
  reject("cannot expand {} in '{}', since {}; give the whole path", first, path.string(),
         first == "~"      ? "HOME is not set"
         : first[0] == '~' ? "there is no such user"
                           : "only a shell reads variables");
}

}  // namespace kiln
