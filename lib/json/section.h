// Typed access to a JSON object. Failures throw `invalid_argument`, and name the key.
#pragma once

#include <initializer_list>
#include <optional>
#include <set>

#include "base/fail.h"
#include "kiln/shape.h"
#include "lib/json/json.h"

namespace kiln::warm {

/// A value, and the path to it.
struct Entry {
  const Json& value;
  std::string path;

  /// 128.0 and "128" will do.
  std::int64_t integer(std::int64_t least) const;
  std::int64_t count() const { return integer(1); }
  /// 0, 1 and "true" will do.
  bool flag() const;
  /// Whether a size or a cap is in force.
  bool positive() const;
  /// With no space around it.
  std::string text() const;
  /// And in lower case.
  std::string word() const;
  /// Nothing for "auto".
  std::optional<DType> dtype() const;
  /// Of an array; any other value is its own one item.
  std::vector<Entry> items() const;

  /// What `make` returns. If it throws, the message gains the path.
  template <class Make>
  auto naming(const Make& make) const {
    try {
      return make();
    } catch (const Error& error) {
      reject("{}: {}", path, error.what());
    }
  }

  template <class Parse>
  auto parsed(Parse parse) const {
    return naming([&, text = word()] { return parse(text); });
  }

  [[noreturn]] void must_be(std::string_view expected) const;
};

/// An object that remembers which keys were asked for. Null is the same as absent.
class Section {
 public:
  using Keys = std::initializer_list<std::string_view>;

  /// With a `base`, the object holds changes to that, whose other keys show through.
  explicit Section(const Entry& object, Section* base = nullptr);

  std::optional<Entry> find(std::string_view key);
  Entry require(std::string_view key);

  /// What `read` makes of whichever synonyms are there. Throws if they disagree.
  template <class T>
  std::optional<T> get(Keys synonyms, T (Entry::*read)() const) {
    std::optional<T> result;
    std::string first;
    for (const std::string_view key : synonyms) {
      const std::optional<Entry> entry = find(key);
      if (!entry) continue;
      const std::string claim = fmt::format("{} is {}", entry->path, shown(entry->value));
      const T value = (*entry.*read)();
      if (result && *result != value) reject("{}, but {}; remove the wrong one", first, claim);
      result = value;
      first = claim;
    }
    return result;
  }

  std::optional<std::int64_t> count(Keys synonyms) { return get(synonyms, &Entry::count); }
  std::optional<bool> flag(Keys synonyms) { return get(synonyms, &Entry::flag); }

  const Json& value() const { return object_.value; }
  std::string path(std::string_view key) const;
  /// Of the synonym that is there; else of the first.
  std::string path_of(Keys synonyms);
  /// The keys that nothing asked for, but for those that are null.
  std::vector<std::string> unread() const;
  /// Throws for such a key, unless it starts with `_` or `$`: a misspelt one would otherwise
  /// prewarm the wrong kernel.
  void reject_unread(const std::vector<std::string_view>& known) const;

 private:
  bool defers(std::string_view key) const;

  Entry object_;
  Section* base_;
  std::set<std::string, std::less<>> read_;
};

}  // namespace kiln::warm
