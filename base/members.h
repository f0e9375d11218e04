// Counts an aggregate's members, so that a table of them can be shown to be whole.
#pragma once

#include <cstddef>

namespace kiln {

struct AnyMember {
  template <class T>
  operator T&() const&&;
};

template <class T, class... Counted>
consteval std::size_t member_count() {
  if constexpr (requires { T{Counted{}..., AnyMember{}}; }) {
    return member_count<T, Counted..., AnyMember>();
  } else {
    return sizeof...(Counted);
  }
}

}  // namespace kiln
