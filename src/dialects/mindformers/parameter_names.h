#pragma once

#include <string>
#include <vector>

#include "dialects/translation.h"

namespace lockstep::mindformers {

struct GlobTranslation {
  std::vector<std::string> native;     ///< Globs on our names that match the same matrices.
  std::vector<std::string> unmatched;  ///< The source's globs that match no parameter at all.
  std::vector<std::string> in_part;    ///< Matched, but fused here with a matrix that is not.
};

/// Translates globs on the names that MindFormers gives the translated model's parameters.
GlobTranslation translate_globs(Translation& translation, const std::vector<std::string>& globs);

}  // namespace lockstep::mindformers
