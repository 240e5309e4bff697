#include <ATen/ATen.h>

#include <chrono>
#include <utility>

#include "base/checksum.h"
#include "base/error.h"
#include "parallel/consensus.h"
#include "weights/checkpoint.h"
#include "weights/folder.h"
#include "weights/shards.h"
#include "weights/step_folders.h"

namespace lockstep {
namespace {

/// The manifest's table, on rank 0. It learns the slots of other stages from its counterparts.
std::vector<SavedParam> describe_params(const CheckpointContext& context,
                                        const std::vector<StateTensor>& state) {
  using SlotsOfParams = std::map<ParamId, std::vector<std::string>>;
  SlotsOfParams own;
  for (const StateTensor& tensor : state) own[tensor.shard->id].push_back(tensor.slot);
  const std::vector<std::string> stages =
      gather_texts(context.groups, Axis::pipeline, Json(own).dump(), "checkpoint slots");
  if (context.groups.rank() != 0) return {};

  SlotsOfParams all;
  for (const std::string& stage : stages) all.merge(Json::parse(stage).get<SlotsOfParams>());
  std::vector<SavedParam> params = saved_boxes(context.plan);
  std::vector<SavedParam> kept;
  for (ParamId id = 0; id < std::ssize(params); ++id) {
    if (context.plan.param(id).kind == ParamKind::borrowed) continue;
    params[id].source_dtype = context.model.dtype(context.plan.param(id));
    params[id].slots = std::move(all[id]);
    kept.push_back(std::move(params[id]));
  }
  return kept;
}

template <typename Future>
bool is_ready(const Future& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

}  // namespace

CheckpointWriter::CheckpointWriter(Path checkpoints_folder, const CheckpointSettings& settings,
                                   CheckpointContext context)
    : folder_(std::move(checkpoints_folder)), settings_(settings), context_(std::move(context)) {
  if (context_.groups.rank() == 0) remove_leftovers(folder_);
  context_.groups.barrier("checkpoint leftovers");
}

void CheckpointWriter::save(const Progress& progress, const std::vector<StateTensor>& state) {
  finish();
  std::vector<StateTensor> kept = state;
  if (!settings_.save_optimizer) {
    std::erase_if(kept, [](const StateTensor& tensor) { return tensor.slot != kWeightSlot; });
  }
  std::vector<SavedParam> params = describe_params(context_, kept);
  std::vector<OwnedTensor> owned = owned_tensors(context_.plan, kept);
  if (settings_.async) {
    for (OwnedTensor& tensor : owned) {
      tensor.values = tensor.values.to(at::TensorOptions(at::kCPU), /*non_blocking=*/false,
                                       /*copy=*/true);
    }
  }
  auto write = [partial = partial_folder(folder_, progress.step),
                &world = context_.groups.along(Axis::world), &carried = context_.model.carried,
                tensors = std::move(owned)]() mutable {
    return write_rank_files(partial, world, std::exchange(tensors, {}), carried);
  };
  pending_ =
      Pending{.progress = progress,
              .params = std::move(params),
              .files = std::async(settings_.async ? std::launch::async : std::launch::deferred,
                                  std::move(write))};
  if (!settings_.async) finish();
}

void CheckpointWriter::poll() {
  if (pruning_.valid() && is_ready(pruning_)) pruning_.get();
  if (!pending_) return;
  const bool is_writing = !is_ready(pending_->files);
  // A failed write ends the run now, not when the slowest rank is done.
  if (!is_writing) pending_->files.get();
  if (!holds_on_any_rank(context_.groups, is_writing, "checkpoint progress")) publish_pending();
}

void CheckpointWriter::finish() {
  if (pending_) publish_pending();
  if (pruning_.valid()) pruning_.get();
}

void CheckpointWriter::publish_pending() {
  Pending pending = std::move(*pending_);
  pending_.reset();
  std::vector<SavedFile> files = gather_files(context_.groups, pending.files.get());
  if (context_.groups.rank() == 0) {
    Manifest manifest{.progress = pending.progress,
                      .files = std::move(files),
                      .params = std::move(pending.params)};
    publish_step(std::move(manifest));
    if (settings_.async) {
      pruning_ = std::async(std::launch::async, prune, folder_, settings_.keep);
    } else {
      prune(folder_, settings_.keep);
    }
  }
  context_.groups.barrier("checkpoint published");
  ++saved_;
}

void CheckpointWriter::publish_step(Manifest manifest) const {
  const int64_t step = manifest.progress.step;
  const Path partial = partial_folder(folder_, step);
  for (const SavedFile& file : manifest.files) {
    if (const auto fault = size_fault(partial, file)) {
      throw Error("rank 0 does not see in {} what another rank wrote: {}; all ranks must share it",
                  partial.string(), *fault);
    }
  }
  for (const auto& [name, text] : model_texts(context_.model.config, context_.model.companions)) {
    write_atomically(partial / name, text);
    manifest.files.push_back({.name = name, .bytes = std::ssize(text), .checksum = checksum(text)});
  }
  manifest.layout = to_json(context_.plan.mesh.layout());
  manifest.recipe = context_.recipe;
  write_manifest(partial, manifest);

  // These are from a history that this run has left, and must not pass for its newest.
  for (const int64_t other : saved_steps(folder_)) {
    if (other >= step) set_aside(step_folder(folder_, other));
  }
  publish(partial, step_folder(folder_, step));
}

}  // namespace lockstep
