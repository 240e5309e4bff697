#include "models/draft/stored.h"

#include "base/error.h"
#include "weights/folder.h"

namespace lockstep {

StoredDraft locate_draft(const Path& folder, const ModelConfig& target) {
  if (!is_directory(folder)) {
    throw InputError("the draft {} is no folder; name a run's export, or a checkpoint",
                     folder.string());
  }
  StoredDraft stored{.source = require_weights(folder)};
  stored.source.config = read_model_config(*stored.source.weights / kConfigFile);
  stored.config = read_draft_config(stored.source.config, stored.findings);
  stored.findings.throw_if_errors<InputError>();

  const DraftConfig& draft = stored.config;
  const int64_t layers = std::ssize(target.layers);
  if (draft.target_layers != layers || draft.width != target.width ||
      draft.vocabulary != target.vocabulary) {
    throw InputError(
        "the draft in {} is for a target of {} layers, width {} and {} tokens, but this one has "
        "{}, {} and {}; use the target that it was trained for",
        folder.string(), draft.target_layers, draft.width, draft.vocabulary, layers, target.width,
        target.vocabulary);
  }
  return stored;
}

}  // namespace lockstep
