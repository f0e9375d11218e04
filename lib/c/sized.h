// Structs that begin with their size, which may be that of an older or a newer release.
//
// To let one grow: add fields at its end, let 0 mean what it did without them, and leave no
// padding, since a caller need not zero that.
#pragma once

#include <algorithm>
#include <cstring>
#include <span>

#include "lib/c/boundary.h"

namespace kiln::c {

/// Far above any struct, so that a size which was never set is caught before it is trusted.
inline constexpr std::size_t max_struct_size = 16384;

/// A field that stands where padding would, and that a later release may use.
inline void require_zero(const char* field, std::int32_t reserved) {
  if (reserved != 0) refuse(field, "is {}; it must be 0", reserved);
}

template <class Struct>
std::size_t stated_size(const char* name, const Struct* given) {
  static_assert(offsetof(Struct, struct_size) == 0 && alignof(Struct) == alignof(std::size_t));
  // The caller's object may be smaller than a `Struct`, so it is read as bytes alone.
  std::size_t size = 0;
  if (given == nullptr) reject("{} is null", name);
  std::memcpy(&size, given, sizeof(size));
  if (size <= sizeof(size) || size % alignof(Struct) != 0 || size > max_struct_size) {
    reject("{}.struct_size is {}; set it to the sizeof the struct, which is {} in this release",
           name, size, sizeof(Struct));
  }
  return size;
}

/// The caller's struct in this release's layout, with zeros for the fields that it lacks.
template <class Struct>
Struct read_sized(const char* name, const Struct* given) {
  const std::span bytes(reinterpret_cast<const char*>(given), stated_size(name, given));
  for (std::size_t offset = sizeof(Struct); offset < bytes.size(); ++offset) {
    if (bytes[offset] == 0) continue;
    reject(
        "{} sets a field at byte {}, but this release of Kiln knows only the first {}; upgrade "
        "the library, or leave the newer fields 0",
        name, offset, sizeof(Struct));
  }
  Struct known{};
  std::memcpy(&known, bytes.data(), std::min(bytes.size(), sizeof(Struct)));
  return known;
}

/// Fills the fields that the caller's struct has: with zeros, those that this release lacks.
template <class Struct>
void write_sized(const char* name, Struct* given, Struct known) {
  known.struct_size = stated_size(name, given);
  std::memset(given, 0, known.struct_size);
  std::memcpy(given, &known, std::min(known.struct_size, sizeof(Struct)));
}

}  // namespace kiln::c
