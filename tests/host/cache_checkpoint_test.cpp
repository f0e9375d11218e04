// Older versions of SQLite lose data if a writer resets the log while a checkpoint starts.
#include <sqlite3.h>

#include "tests/host/cache_support.h"

namespace kiln::test {
namespace {

/// Becomes SQLite's file system. As each checkpoint starts, it tries to write.
class CheckpointSpy {
 public:
  explicit CheckpointSpy(const fs::path& file) {
    self = this;
    sqlite3_open(file.c_str(), &rival_);
    sqlite3_exec(rival_, "PRAGMA user_version", nullptr, nullptr, nullptr);  // It keeps the log.
    system_.zName = "spy";
    system_.xOpen = open;
    sqlite3_vfs_register(&system_, 1);
  }
  ~CheckpointSpy() {
    sqlite3_vfs_unregister(&system_);
    sqlite3_close(rival_);
  }
  CheckpointSpy(const CheckpointSpy&) = delete;
  CheckpointSpy& operator=(const CheckpointSpy&) = delete;

  int checkpoints = 0, writes = 0;

 private:
  static int open(sqlite3_vfs*, const char* name, sqlite3_file* file, int flags, int* result) {
    const int status = self->real_system_->xOpen(self->real_system_, name, file, flags, result);
    if (status != SQLITE_OK || (flags & SQLITE_OPEN_MAIN_DB) == 0) return status;
    self->real_methods_ = file->pMethods;
    self->methods_ = *file->pMethods;
    self->methods_.xShmLock = lock;
    file->pMethods = &self->methods_;
    return status;
  }

  static int lock(sqlite3_file* file, int first, int count, int flags) {
    constexpr int checkpoint_lock = 1;
    if (first == checkpoint_lock && count == 1 && (flags & SQLITE_SHM_LOCK) != 0) {
      ++self->checkpoints;
      const int status =
          sqlite3_exec(self->rival_, "BEGIN IMMEDIATE; COMMIT", nullptr, nullptr, nullptr);
      self->writes += int(status != SQLITE_BUSY);
    }
    return self->real_methods_->xShmLock(file, first, count, flags);
  }

  static inline CheckpointSpy* self = nullptr;
  sqlite3* rival_ = nullptr;
  sqlite3_vfs* real_system_ = sqlite3_vfs_find(nullptr);
  sqlite3_vfs system_ = *real_system_;
  const sqlite3_io_methods* real_methods_ = nullptr;
  sqlite3_io_methods methods_{};
};

TEST_F(CacheTest, NoWriterCanRunBesideACheckpoint) {
  Rig rig(cache_dir);
  rig.get();
  CheckpointSpy spy(file);
  rig.compiler.padding = noise(5'000'000);  // A log this long is checkpointed unasked.
  rig.get(numbered(1));
  const int unasked = spy.checkpoints;
  EXPECT_GT(unasked, 0);
  EXPECT_GT(fs::file_size(file), 5'000'000);
  Cache(cache_dir).remove({});
  EXPECT_GT(spy.checkpoints, unasked);
  EXPECT_EQ(spy.writes, 0);
}

}  // namespace
}  // namespace kiln::test
