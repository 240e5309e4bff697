#pragma once

#include <cstdint>
#include <future>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/finding.h"
#include "parallel/groups.h"
#include "parallel/shard.h"
#include "plan/batches.h"
#include "plan/plan.h"
#include "weights/manifest.h"
#include "weights/model_files.h"

namespace lockstep {

struct CheckpointContext {
  const Plan& plan;
  const Groups& groups;
  const ModelFiles& model;
  Json recipe;  ///< Resolved.
};

/// Writes `step-N` folders. All ranks construct it together and make the same calls. A checkpoint
/// gets its name only once every file is on the disk, and older ones go only after that.
class CheckpointWriter {
 public:
  /// Removes what killed saves left behind.
  CheckpointWriter(Path checkpoints_folder, const CheckpointSettings& settings,
                   CheckpointContext context);

  /// First finishes the previous save. Without `save_optimizer` it keeps only the weights' slot.
  /// With `async` it returns as soon as it has its own copy of the tensors.
  void save(const Progress& progress, const std::vector<StateTensor>& state);

  /// Publishes the save in flight if all ranks have written it. Call it after every step.
  void poll();

  /// Waits for the save in flight, publishes it, and waits until older ones are removed.
  void finish();

  /// How many checkpoints this writer has published.
  int64_t saved() const { return saved_; }

 private:
  struct Pending {
    Progress progress;
    std::vector<SavedParam> params;                    ///< On rank 0.
    std::shared_future<std::vector<SavedFile>> files;  ///< None if this rank owns nothing.
  };

  void publish_pending();
  void publish_step(Manifest manifest) const;

  Path folder_;
  CheckpointSettings settings_;
  CheckpointContext context_;
  std::optional<Pending> pending_;
  std::future<void> pruning_;  ///< On rank 0: removing a large file takes seconds.
  int64_t saved_ = 0;
};

/// A `step-N` folder, readable under any layout.
class Checkpoint {
 public:
  /// Reads the manifest, and verifies no other file. Throws InputError.
  explicit Checkpoint(Path path);

  const Path& path() const { return path_; }
  const Manifest& manifest() const { return manifest_; }
  const Progress& progress() const { return manifest_.progress; }
  const Json& recipe() const { return manifest_.recipe; }
  /// Those that the weights first came in.
  Dtypes dtypes() const;
  Carried carried() const { return saved_carried(path_, manifest_.files); }

  /// Throws InputError unless it has exactly these parameters, in these shapes.
  void require_params(const Declarations& model) const;

  /// Fills every box that this rank holds. Not collective. Call refresh() on the store afterwards.
  void load(const Plan& plan, const std::vector<StateTensor>& state) const;

 private:
  Path path_;
  Manifest manifest_;
};

/// The newest checkpoint whose sizes and checksums are right. Collective. Newer, damaged ones are
/// set aside under another name, with a warning; if all are damaged it throws InputError.
std::optional<Checkpoint> newest_checkpoint(const Path& checkpoints_folder, const Groups& groups,
                                            Findings& findings);

/// A `step-N` folder, or the newest in a `checkpoints` folder or a run's output. Collective.
/// Throws InputError if there is none, or it is damaged.
Checkpoint open_verified(const Path& step_or_parent_folder, const Groups& groups);

/// By name alone. Not collective.
std::optional<Path> newest_checkpoint_path(const Path& checkpoints_folder);

}  // namespace lockstep
