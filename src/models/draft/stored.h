#pragma once

#include "base/files.h"
#include "models/config.h"
#include "models/draft/config.h"
#include "weights/model_source.h"

namespace lockstep {

struct StoredDraft {
  ModelSource source;
  DraftConfig config;
  Findings findings;  ///< About its config. None is an error.
};

/// An export, a checkpoint, or the newest checkpoint of a run. Throws InputError, also if the draft
/// was made for a target of other sizes.
StoredDraft locate_draft(const Path& folder, const ModelConfig& target);

}  // namespace lockstep
