#pragma once

#include <array>

#include "base/shape_fields.h"

namespace kiln {

/// What the text knows of its query, as the members of `device::QueryPlace`.
inline constexpr std::array query_names{"b",      "q_idx",   "q_pos",   "q_len",
                                        "kv_len", "q_start", "kv_start"};

/// `list` has spaces between its words.
bool is_listed(std::string_view word, std::string_view list);

/// Whether Kiln defines it for a text: one of those, a function, or the like.
bool is_given_name(std::string_view word);

/// Whether a text is statements, and not an expression.
bool has_return(std::string_view text);

/// Throws for what a compiler would report badly, or not at all. Parameters must be sorted by name.
void check_variant(const VariantSource& source);

}  // namespace kiln
