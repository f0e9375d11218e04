#include "cache/directory.h"

#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/fail.h"

namespace kiln::cache {

void create_private_directory(const std::filesystem::path& directory) {
  // The parent of "a/b/" is "a/b".
  const auto named = directory.has_filename() ? directory : directory.parent_path();
  std::error_code ignored;
  std::filesystem::create_directories(named.parent_path(), ignored);
  if (mkdir(directory.c_str(), 0700) != 0 && errno != EEXIST) {
    fail(ErrorCode::cache, "cannot create the directory: {}", system_message());
  }
}

void require_private(const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return;
  const bool foreign = status.st_uid != geteuid() && status.st_uid != 0;
  if (!foreign && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0) return;
  fail(ErrorCode::cache,
       "{} {}, and entries are code. {}, or set KILN_CACHE_SHARED=1 if you trust all who can write "
       "to it",
       foreign ? "another user owns" : "other users can write to", path.string(),
       foreign ? "Set KILN_CACHE_DIR to your own" : "Run `chmod go-w` on it");
}

std::filesystem::perms file_mode_in(const std::filesystem::path& directory) {
  struct stat status{};
  stat(directory.c_str(), &status);
  return std::filesystem::perms((status.st_mode & 0666) | 0600);
}

bool on_network(const std::filesystem::path& directory) {
  constexpr auto kinds = std::to_array<std::uint32_t>({
      0x00006969,  // NFS
      0x0bd00bd0,  // Lustre
      0x47504653,  // GPFS
      0xff534d42,  // CIFS
      0xfe534d42,  // SMB2
      0x0000517b,  // SMB
      0x00c36400,  // CephFS
      0x19830326,  // BeeGFS
      0x18031977,  // WekaFS
      0xaad7aaea,  // PanFS
      0x5346414f,  // OpenAFS
      0x6b414653,  // kAFS
      0x01161970,  // GFS2
      0x7461636f,  // OCFS2
      0x01021997,  // 9P
      0x65735546,  // FUSE, which may be any of many
  });
  struct statfs system{};
  return statfs(directory.c_str(), &system) == 0 &&
         std::ranges::count(kinds, std::uint32_t(system.f_type)) != 0;
}

}  // namespace kiln::cache
