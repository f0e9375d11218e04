// KILN_RECORD: a line of JSON for each kernel that a run asks for.
#pragma once

#include <atomic>

#include "kiln/options.h"
#include "kiln/prewarm.h"

namespace kiln::warm {

/// The first key of each line. Its value is the format's version.
inline constexpr std::string_view record_key = "kiln_record";
inline constexpr int record_version = 1;

std::string record_line(const KernelRequest& request);

/// Safe beside other threads and processes. Trouble is one warning, never a failure.
class Recorder {
 public:
  /// `options` must outlive this.
  explicit Recorder(const RuntimeOptions& options) : options_(options) {}

  /// Does nothing if there is no record, or it has this line already.
  void add(const KernelRequest& request);

  /// Warns that the record will not be whole.
  void omit(std::string_view what, std::string_view why);

 private:
  const RuntimeOptions& options_;
  std::atomic<bool> warned_ = false;
};

}  // namespace kiln::warm
