#pragma once

#include <algorithm>
#include <charconv>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kiln {

/// ASCII alone, whatever the program's locale.
inline std::string lowered(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = char(c - 'A' + 'a');
  }
  return result;
}

constexpr bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

/// Of C++.
inline bool is_identifier(std::string_view text) {
  return !text.empty() && (text[0] < '0' || text[0] > '9') &&
         std::ranges::all_of(text, is_word_character);
}

/// What is before the first `mark`, and what is after it: nothing, if there is none.
inline std::pair<std::string_view, std::string_view> cut(std::string_view text, char mark) {
  const std::size_t at = std::min(text.find(mark), text.size());
  return {text.substr(0, at), text.substr(std::min(at + 1, text.size()))};
}

/// Leaves out the empty parts.
inline std::vector<std::string_view> split(std::string_view text, char mark) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    const auto [part, rest] = cut(text, mark);
    if (!part.empty()) parts.push_back(part);
    text = rest;
  }
  return parts;
}

/// 0 if `label` is not in the text, or no number follows it.
inline int number_after(std::string_view text, std::string_view label) {
  int value = 0;
  if (const std::size_t at = text.find(label); at != std::string_view::npos) {
    std::from_chars(text.data() + at + label.size(), text.data() + text.size(), value);
  }
  return value;
}

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view space = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

/// Quoted, if a shell would otherwise change it.
inline std::string shell_word(std::string_view text) {
  const auto plain = [](char c) {
    return is_word_character(c) || (c >= '+' && c <= ':') || c == '=';
  };
  if (std::ranges::all_of(text, plain)) return std::string(text);
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return word + "'";
}

}  // namespace kiln
