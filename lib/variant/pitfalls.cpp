#include "lib/variant/pitfalls.h"

#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "base/text.h"
#include "lib/variant/checks.h"

namespace kiln {
namespace {

using Tokens = std::vector<std::string_view>;

constexpr std::string_view orderings = "< <= > >=", equalities = "== !=";
/// What ends the operand of a comparison, and is none itself.
constexpr std::string_view looser_operators = "& | ^ && || and or ? : = , ; return";
constexpr std::string_view type_names =
    "auto bool char class const double float i64 int long short signed typename u32 u64 unsigned";

bool is_word(std::string_view token) { return !token.empty() && is_word_character(token[0]); }
bool is_number(std::string_view token) {
  return is_word(token) && !is_identifier(token.substr(0, 1));
}
bool is_comparison(std::string_view token) {
  return is_listed(token, orderings) || is_listed(token, equalities);
}

std::size_t token_size(std::string_view text) {
  if (text.starts_with("//")) return text.find('\n');
  if (text.starts_with("/*")) return std::min(text.find("*/", 2), text.size()) + 2;
  if (is_word(text)) return std::ranges::find_if_not(text, is_word_character) - text.begin();
  if (is_listed(text.substr(0, 3), "<<= >>=")) return 3;
  return is_listed(text.substr(0, 2), "<= >= == != && || << >> -> += -= *= /= %= &= |= ^=") ? 2 : 1;
}

/// A comment is one token.
Tokens tokens_of(std::string_view text) {
  Tokens tokens;
  while (!(text = trimmed(text)).empty()) {
    tokens.push_back(text.substr(0, token_size(text)));
    text.remove_prefix(tokens.back().size());
  }
  return tokens;
}

class PitfallSearch {
 public:
  PitfallSearch(const char* part, std::string_view text,
                std::span<const VariantParameter> parameters)
      : part_(part), text_(text), parameters_(parameters) {}

  void run() {
    if (!has_return(text_)) code_.emplace_back("return");
    for (const std::string_view token : tokens_of(text_)) {
      if (token.starts_with("//")) {
        check_comment(token);
      } else if (!token.starts_with("/*")) {
        code_.push_back(token);
      }
    }
    check_comparisons();
    for (int i = 0; i < std::ssize(code_); ++i) {
      check_assignment(i);
      check_negation(i);
      if (is_listed(at(i), "& | ^") && is_number(at(i + 1)) && is_listed(at(i + 2), equalities)) {
        refuse_at(at(i), "compares before it takes bits; write (a & 1) == 0");
      }
    }
  }

 private:
  std::string_view at(int i) const { return i >= 0 && i < std::ssize(code_) ? code_[i] : ""; }

  [[noreturn]] void refuse_at(std::string_view token, std::string_view fault) const {
    const std::string_view before = text_.substr(0, token.data() - text_.data());
    reject("the variant's {}, at the '{:.2}' of line {}, {}", part_, token,
           std::ranges::count(before, '\n') + 1, fault);
  }

  const VariantParameter* parameter(std::string_view name) const {
    const auto found = std::ranges::find(parameters_, name, &VariantParameter::name);
    return found != parameters_.end() ? &*found : nullptr;
  }

  /// A comment that follows an operand on its line, and could itself be one.
  void check_comment(std::string_view comment) const {
    const std::string_view before = at(int(code_.size()) - 1);
    if (before == "return" || !(is_word(before) || is_listed(before, ") ]")) ||
        std::find(&before.front(), &comment.front(), '\n') != &comment.front()) {
      return;
    }
    const Tokens rest = tokens_of(comment.substr(2));
    const auto is_code = [&](std::string_view token) {
      return !is_word(token) || is_number(token) || is_given_name(token) ||
             parameter(token) != nullptr || std::ranges::count(code_, token) != 0 ||
             is_listed(token, "and or not");
    };
    if (!rest.empty() && (is_word(rest[0]) || rest[0] == "(") &&
        std::ranges::all_of(rest, is_code)) {
      refuse_at(comment, "starts a comment; divide with /, or give the comment its own line");
    }
  }

  bool opens_template(int i) const {
    return at(i) == "<" && (at(i - 1).ends_with("_cast") ||
                            (is_listed(at(i + 1), type_names) && !is_listed(at(i + 2), "( {")));
  }

  /// `a < b == c < d` is no chain: it asks whether two comparisons agree.
  void check_comparisons() const {
    struct Level {
      bool is_template = false;
      std::string_view comparison{};  ///< The last, if its right side goes on.
    };
    std::vector<Level> levels(1);
    for (int i = 0; i < std::ssize(code_); ++i) {
      Level& level = levels.back();
      const auto repeats = [&](std::string_view kind) {
        return is_listed(at(i), kind) && is_listed(level.comparison, kind);
      };
      if (is_listed(at(i), "( [ {") || opens_template(i)) {
        levels.push_back({opens_template(i)});
      } else if (is_listed(at(i), ") ] }") || (level.is_template && at(i) == ">")) {
        if (levels.size() > 1) levels.pop_back();
      } else if (repeats(orderings) || repeats(equalities)) {
        refuse_at(at(i), "compares the result of a comparison; write a <= x && x < b");
      } else if (is_comparison(at(i))) {
        level.comparison = at(i);
      } else if (is_listed(at(i), looser_operators)) {
        level.comparison = {};
      }
    }
  }

  /// One whose value is used. `score = 2 * score` means what it seems to.
  void check_assignment(int i) const {
    const bool used = is_listed(at(i - 2), "return ?") || (at(i - 2) == "(" && at(i - 3) != "for");
    if (at(i) == "=" && is_word(at(i - 1)) && at(i - 1) != "score" && used) {
      refuse_at(at(i), "assigns; compare with ==");
    }
  }

  void check_negation(int i) const {
    if (at(i) == "not" && is_word(at(i + 1)) && is_comparison(at(end_of_operand(i + 1)))) {
      refuse_at(at(i), "negates only the left side of a comparison; write !(a < b)");
    }
    if (at(i) != "~") return;
    const VariantParameter* named = parameter(at(i + 1));
    const bool compares =
        at(i + 1) == "(" &&
        std::any_of(code_.begin() + i, code_.begin() + end_of_operand(i + 1), is_comparison);
    // Under & its lowest bit is all that counts, and that is right.
    const bool masked = at(i - 1) == "&" || at(end_of_operand(i + 1)) == "&";
    if (!masked && (compares || (named != nullptr && named->dtype == DType::boolean))) {
      refuse_at(at(i), "flips the bits of a bool, which is then always true; negate with !");
    }
  }

  /// Past a name or a bracket at `i`, and the calls and indices that follow it.
  int end_of_operand(int i) const {
    if (is_word(at(i))) ++i;
    for (int depth = 0; i < std::ssize(code_) && (depth > 0 || is_listed(at(i), "( [")); ++i) {
      depth += int(is_listed(at(i), "( [")) - int(is_listed(at(i), ") ]"));
    }
    return i;
  }

  const char* part_;
  std::string_view text_;
  std::span<const VariantParameter> parameters_;
  Tokens code_;
};

}  // namespace

void refuse_pitfalls(const char* part, std::string_view text,
                     std::span<const VariantParameter> parameters) {
  PitfallSearch(part, text, parameters).run();
}

bool has_token(std::string_view text, std::string_view name) {
  while (!(text = trimmed(text)).empty()) {
    const std::string_view token = text.substr(0, token_size(text));
    if (token == name) return true;
    text.remove_prefix(token.size());
  }
  return false;
}

}  // namespace kiln
