#pragma once

#include "engine/replacements.h"
#include "models/draft/config.h"
#include "models/draft/target.h"
#include "recipe/recipe.h"

namespace lockstep::dflash {

/// The draft that the recipe asks for. What it leaves unset follows `draft.from`, or else the
/// target. The result can be used only if no error was found.
DraftConfig configure_draft(const Recipe& recipe, const DraftTarget& target, Findings& findings);

/// Reports the settings that a draft cannot honour, or that have no effect on one.
void check_settings(const Recipe& recipe, const DraftConfig& draft, Findings& findings);

/// Cuts the target and the draft down for a rehearsal, and `small` with them.
void shrink(DraftTarget& target, DraftConfig& draft, Recipe& small, Scale scale,
            Replacements& replacements);

}  // namespace lockstep::dflash
