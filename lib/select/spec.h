#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/dispatch.h"

namespace kiln {

/// One instantiation of a template: what to compile, and what a launch must know of it.
struct KernelSpec {
  std::string name{};         ///< Such as "hopper_prefill".
  std::string entry{};        ///< The function's name, as profilers show it.
  std::string_view header{};  ///< Under templates/.
  std::string_view type{};    ///< The class template that the header defines.

  int threads = 1;
  int shared_bytes = 0;
  int blocks_per_processor = 1;  ///< That registers and shared memory leave room for.
  int rows = 0;                  ///< Of a tile of queries.
  int keys = 0;                  ///< Of a block of keys.
  int heads = 0;                 ///< Append and merge: of a block.
  int page_rows = 0;             ///< Hopper: the keys that one copy takes from a page.

  /// Rows of q, k, v and out must start on a multiple of 16 bytes; of 8, where FP8 rows end on one.
  bool aligned = false;
  /// Driven by tensor maps: no stride of q, k or v may be negative.
  bool hopper = false;

  /// The members of its `Config`, besides `threads`, `shared_bytes` and `blocks_per_processor`.
  std::vector<std::pair<std::string_view, std::string>> types{}, constants{};
  std::vector<std::string> includes{};
  Variant variant{};

  std::vector<Knob> knobs{};

  // For a program's own template.
  std::vector<Header> headers{};
  std::size_t argument_bytes = 0;  ///< The size that its `Arguments` must have.

  void set(std::string_view constant, int value) {
    constants.emplace_back(constant, std::to_string(value));
  }
};

/// Every kernel that the launches of one shape can need. The others have no name.
struct Selection {
  KernelSpec prefill{}, decode{}, merge{}, append{};
};

}  // namespace kiln
