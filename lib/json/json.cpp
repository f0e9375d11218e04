#include "lib/json/json.h"

#include <vector>

#include "base/fail.h"
#include "kiln/prewarm.h"

namespace kiln::warm {
namespace {

/// Python writes these for floats that JSON has no words for.
std::string quote_non_finite(std::string_view text) {
  std::string result;
  bool quoted = false;
  while (!text.empty()) {
    std::size_t word = 0;
    for (const std::string_view literal : {"NaN", "Infinity", "-Infinity"}) {
      if (!quoted && text.starts_with(literal)) word = literal.size();
    }
    if (text[0] == '"') quoted = !quoted;
    if (text[0] == '\n') quoted = false;  // A comment may hold an odd quote.
    const std::string_view next = text.substr(0, word != 0 ? word : text[0] == '\\' ? 2 : 1);
    const char* quote = word != 0 ? "\"" : "";
    result.append(quote).append(next).append(quote);
    text.remove_prefix(next.size());
  }
  return result;
}

/// The library's own has no limit on nesting, and lets the last of two equal keys win unseen.
class Builder final : public Json::json_sax_t {
 public:
  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(std::int64_t value) override { return add(value); }
  bool number_unsigned(std::uint64_t value) override { return add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return add(value); }
  bool string(std::string& value) override { return add(std::move(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool start_object(std::size_t /*size*/) override { return open(Json::object()); }
  bool start_array(std::size_t /*size*/) override { return open(Json::array()); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& text) override {
    open_.back().key = std::move(text);
    return true;
  }

  bool parse_error(std::size_t /*byte*/, const std::string& /*token*/,
                   const Json::exception& error) override {
    std::string message = error.what();
    message.erase(0, message.find("] ") + 2);
    // A line of a record is parsed by itself.
    if (const auto line = message.find("line 1, "); line < 20) message.erase(line, 8);
    reject("it is not JSON: {}", message.substr(0, 200));
  }

  Json result;

 private:
  struct Container {
    Json value;
    std::string key{};
  };

  bool open(Json empty) {
    if (open_.size() == PrewarmPlan::max_nesting) {
      reject("it is nested deeper than the limit of {} levels", PrewarmPlan::max_nesting);
    }
    open_.push_back({std::move(empty)});
    return true;
  }

  bool close() {
    Json value = std::move(open_.back().value);
    open_.pop_back();
    return add(std::move(value));
  }

  bool add(Json value) {
    if (open_.empty()) {
      result = std::move(value);
    } else if (auto& [parent, key] = open_.back(); parent.is_array()) {
      parent.push_back(std::move(value));
    } else if (Json& slot = parent[key]; slot.is_null()) {
      slot = std::move(value);
    } else if (!value.is_null() && !(slot == value)) {
      slot = Json::value_t::discarded;
    }
    return true;
  }

  std::vector<Container> open_;
};

}  // namespace

Json parse_json(std::string_view text) {
  if (text.find_first_not_of(" \t\r\n") == std::string_view::npos) reject("it is empty");
  Builder builder;
  Json::sax_parse(quote_non_finite(text), &builder, Json::input_format_t::json, /*strict=*/true,
                  /*ignore_comments=*/true);
  return std::move(builder.result);
}

bool is_one_value(std::string_view text) { return Json::accept(text, /*ignore_comments=*/true); }

std::string shown(const Json& value) {
  constexpr std::size_t most = 60;
  const std::string text = value.dump(-1, ' ', /*ensure_ascii=*/true);
  return text.size() <= most ? text : text.substr(0, most) + "...";
}

}  // namespace kiln::warm
