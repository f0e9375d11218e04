// The attention of one language model, from the section of a config that describes it.
#pragma once

#include "kiln/prewarm.h"
#include "lib/json/section.h"
#include "lib/models/doubts.h"
#include "lib/models/families.h"

namespace kiln::warm {

/// A kind of layer, as the model defines it. What an engine makes of it is in engines.h.
struct Attention {
  enum class Role : std::uint8_t { decoder, encoder, cross };

  Role role;
  Shape shape;                   ///< With no topology. Of latent attention, with the keys expanded.
  bool chunked = false;          ///< A query sees only its own chunk.
  bool image_spans = false;      ///< The tokens of an image see one another.
  std::int64_t latent = 0;       ///< The width of MLA's cached value,
  std::int64_t latent_rope = 0;  ///< and the columns of its key that RoPE rotates.
  /// What its indexer lists, and the keys of an entry. Short contexts may be attended whole.
  Sparse sparse = Sparse::none;
  std::int64_t index_block = 0;

  bool operator==(const Attention&) const = default;
};

/// Each kind once.
std::vector<Attention> attention_of(Section& model, Family family, Doubts& doubts);

}  // namespace kiln::warm
