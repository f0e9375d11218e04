// What a model's config has that Kiln does not understand, so that a kernel may be missing.
#pragma once

#include "kiln/prewarm.h"
#include "lib/json/section.h"

namespace kiln::warm {

/// Each is reported once, however many layers give rise to it.
class Doubts {
 public:
  void warn(std::string text) { warnings_.insert(std::move(text)); }

  /// For keys that may change attention, to judge by their names: this one, or any within it.
  void search(std::string_view key, const Entry& entry);
  void search_unread(const Section& section);

  void report(PrewarmPlan& plan) const;

 private:
  std::set<std::string> warnings_;
  std::set<std::string> keys_, towers_;  ///< Paths.
};

}  // namespace kiln::warm
