#include "weights/export.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <filesystem>

#include "base/text.h"
#include "weights/file_tensors.h"
#include "weights/folder_writer.h"
#include "weights/shards.h"
#include "weights/step_folders.h"

namespace lockstep {
namespace {

/// Writes this rank's share of the files, from shards that `params` and `saved` describe.
void write_own_files(const Path& folder, const CheckpointContext& context, const Path& shards,
                     const std::vector<SavedParam>& params, const std::vector<SavedFile>& saved) {
  const Group& world = context.groups.along(Axis::world);
  ShardReader reader(shards, params);
  if (const std::optional<AdapterFiles>& adapter = context.model.adapter) {
    if (world.rank() > 0) return;
    if (adapter->base_config) {
      write_atomically(folder / kBaseConfigFile, adapter->base_config->dump(2) + "\n");
    }
    return write_peft_folder(folder, *adapter, context.model.companions, context.plan.model,
                             reader);
  }
  ModelFiles files = context.model;
  files.carried = saved_carried(shards, saved);
  const FolderWriter writer(context.plan.model, files);
  if (world.rank() == 0) writer.write_texts(folder);
  for (int64_t index = world.rank(); index < writer.weight_files(); index += world.size()) {
    writer.write_weights(folder, index, reader);
  }
}

std::vector<SavedFile> write_temporary_shards(const Path& folder, const CheckpointContext& context,
                                              const ParamStore& store) {
  const bool is_adapter = context.model.adapter.has_value();
  std::vector<StateTensor> state = store.state();
  std::erase_if(state, [&](const StateTensor& tensor) {
    return is_adapter && !is_factor(context.plan.param(tensor.shard->id).name);
  });
  return write_rank_files(folder, context.groups.along(Axis::world),
                          owned_tensors(context.plan, state),
                          is_adapter ? Carried{} : context.model.carried);
}

/// Whether `older` has anything but weights and the files of which `newer` has a version.
bool has_other_files(const Path& older, const Path& newer) {
  if (!is_directory(older)) return exists(older);
  return std::ranges::any_of(std::filesystem::directory_iterator(older), [&](const auto& entry) {
    const std::string name = entry.path().filename();
    const bool is_weights = name == kWeightsFile || name == kIndexFile ||
                            matches_glob("model-*-of-*.safetensors", name);
    return !is_weights && !exists(newer / name);
  });
}

}  // namespace

std::optional<Path> export_model(const Path& folder, const CheckpointContext& context,
                                 const ParamStore& store,
                                 const std::optional<Path>& checkpoint_of_these_weights) {
  const Groups& groups = context.groups;
  const Path destination = folder.has_filename() ? folder : folder.parent_path();
  const Path partial = destination.string() + ".partial";
  const Path temporary_shards = partial / "shards";
  if (groups.rank() == 0) std::filesystem::remove_all(partial);
  groups.barrier("export leftovers");

  if (checkpoint_of_these_weights) {
    const Checkpoint checkpoint(*checkpoint_of_these_weights);
    checkpoint.require_params(context.plan.model);
    write_own_files(partial, context, checkpoint.path(), checkpoint.manifest().params,
                    checkpoint.manifest().files);
  } else {
    const std::vector<SavedFile> own = write_temporary_shards(temporary_shards, context, store);
    write_own_files(partial, context, temporary_shards, saved_boxes(context.plan),
                    gather_files(groups, own));
  }
  groups.barrier("export files");

  std::optional<Path> kept;
  if (groups.rank() == 0) {
    std::filesystem::remove_all(temporary_shards);
    if (has_other_files(destination, partial)) kept = set_aside(destination);
    publish(partial, destination);
  }
  groups.barrier("export published");
  return kept;
}

}  // namespace lockstep
