#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "base/finding.h"
#include "recipe/overrides.h"
#include "recipe/recipe.h"

namespace lockstep::modelopt {

/// What a key that is left out stands for. The two differ in three keys.
enum class Defaults : uint8_t { schema, dflash_yaml };

/// A training recipe in Model-Optimizer's keys, with the overrides so far.
struct RecipeSource {
  Node document{.kind = Node::Kind::map};
  Place home;  ///< The recipe as a whole: where findings about keys that nobody wrote point.
  Defaults defaults = Defaults::schema;
  std::string task;  ///< Its task in a job, with which the overrides that findings suggest begin.
  std::vector<Override> native_overrides;

  /// An override in the dialect's keys applies before translation, and a native one after it.
  void apply(const Override& change);
};

/// Whether the document is a training recipe for Model-Optimizer.
bool recognises(const Node& document);

Recipe translate(RecipeSource source, Findings& findings);

Recipe translate(Node document, const Path& file, const std::vector<Override>& overrides,
                 Findings& findings);

/// Whether `train.global_batch` is still that of one data-parallel rank, as Model-Optimizer has it.
bool has_batch_per_rank(const Recipe& recipe);

}  // namespace lockstep::modelopt
