#pragma once

#include <cstdlib>
#include <filesystem>

#include "base/fail.h"
#include "kiln/runtime.h"

namespace kiln::cli {

/// A runtime for candidates, which leaves none of them anywhere once it has gone.
class Workshop {
 public:
  explicit Workshop(const RuntimeOptions& users) : runtime_(apart(users, directory_.path)) {}

  Runtime& runtime() { return runtime_; }

 private:
  struct Directory {
    Directory() {
      if (mkdtemp(path.data()) == nullptr) {
        fail(ErrorCode::cache, "cannot create {}: {}; set TMPDIR", path, system_message());
      }
    }
    ~Directory() {
      std::error_code ignored;
      std::filesystem::remove_all(path, ignored);
    }
    Directory(const Directory&) = delete;
    Directory& operator=(const Directory&) = delete;

    std::string path = std::filesystem::temp_directory_path() / "kiln-tune-XXXXXX";
  };

  static RuntimeOptions apart(RuntimeOptions options, const std::string& directory) {
    options.read_environment = false;
    options.bundles.clear();
    options.remote.clear();
    options.record.clear();
    options.cache_dir = directory;
    options.cache_size = 0;
    options.check = false;  // It would make each launch wait.
    return options;
  }

  Directory directory_;
  Runtime runtime_;
};

}  // namespace kiln::cli
