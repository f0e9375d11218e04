#pragma once

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <memory>
#include <string>

#include "base/fail.h"

namespace kiln {

/// A library opened at run time. Failures throw with the code that it was given.
class SharedLibrary {
 public:
  SharedLibrary(const std::string& path, ErrorCode code, int flags = RTLD_LOCAL)
      : handle_(dlopen(path.c_str(), RTLD_NOW | flags), dlclose), code_(code) {
    if (!handle_) fail(code, "cannot load {}", dlerror());
  }

  template <class Function>
  Function* find(const char* symbol) const {
    void* address = dlsym(handle_.get(), symbol);
    if (address == nullptr) fail(code_, "{}", dlerror());
    return reinterpret_cast<Function*>(address);
  }

  bool has(const char* symbol) const { return dlsym(handle_.get(), symbol) != nullptr; }

  /// The file that the loader chose.
  std::string path() const {
    const link_map* entry = nullptr;
    return dlinfo(handle_.get(), RTLD_DI_LINKMAP, &entry) == 0 ? entry->l_name : "";
  }

 private:
  std::unique_ptr<void, int (*)(void*)> handle_;
  ErrorCode code_;
};

/// The library in this process whose file's name starts so. Empty if there is none.
inline std::filesystem::path already_loaded(std::string_view name) {
  struct Query {
    std::string_view name;
    std::filesystem::path found;
  } query{name, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* data) {
        auto& [wanted, found] = *static_cast<Query*>(data);
        const std::filesystem::path file = library->dlpi_name;
        if (file.filename().string().starts_with(wanted)) found = file;
        return int(!found.empty());
      },
      &query);
  return query.found;
}

}  // namespace kiln
