// The readers of the three kinds of file. Each adds to a plan, or throws `invalid_argument`.
#pragma once

#include <string_view>

#include "kiln/prewarm.h"

namespace kiln::warm {

struct Entry;

/// The kernels of one file, of whichever kind it is. The choices are not applied: they only settle
/// what a config need not say, and void a manifest's own `tp`.
PrewarmPlan read_file(std::string_view bytes, const ShapeChoices& choices);

void read_config(const Entry& root, const ShapeChoices& choices, PrewarmPlan& plan);
void read_manifest(const Entry& root, const ShapeChoices& choices, PrewarmPlan& plan);
void read_record(std::string_view text, const ShapeChoices& choices, PrewarmPlan& plan);

/// An object, or the text of one, as `--dry-run --json` gives it.
Variant read_variant(const Entry& entry);

}  // namespace kiln::warm
