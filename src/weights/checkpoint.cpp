#include "weights/checkpoint.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "base/error.h"
#include "parallel/consensus.h"
#include "weights/mismatches.h"
#include "weights/shards.h"
#include "weights/step_folders.h"

namespace lockstep {
namespace {

using Slots = std::set<std::string>;

/// The weights may be read alone. Optimizer state is read whole, so that no optimizer takes
/// another's for its own because a slot has the same name.
void require_slots(const Path& checkpoint, const SavedParam& param, Slots wanted) {
  Slots saved(param.slots.begin(), param.slots.end());
  saved.erase(std::string(kWeightSlot));
  wanted.erase(std::string(kWeightSlot));
  if (wanted.empty() || wanted == saved) return;
  const std::string fault =
      saved.empty()
          ? "it was saved without optimizer state (`checkpoint.save_optimizer: false`)"
          : fmt::format("for {} it has the optimizer state [{}], but this optimizer keeps [{}]",
                        param.name, fmt::join(saved, ", "), fmt::join(wanted, ", "));
  throw InputError(
      "cannot resume from {}: {}; to train on from its weights with a new optimizer, set "
      "`model.from` to it and `output` to a new folder",
      checkpoint.string(), fault);
}

/// A checkpoint, or else what is wrong with it.
struct Verdict {
  std::optional<Checkpoint> checkpoint;
  std::string fault;
};

Verdict verify_own_files(const Path& path, const Group& world) {
  try {
    Checkpoint checkpoint(path);
    const std::vector<SavedFile>& files = checkpoint.manifest().files;
    for (int64_t index = world.rank(); index < std::ssize(files); index += world.size()) {
      if (auto fault = content_fault(path, files[index])) return {.fault = std::move(*fault)};
    }
    return {.checkpoint = std::move(checkpoint)};
  } catch (const UnknownVersion&) {
    throw;
  } catch (const InputError& error) {
    return {.fault = error.what()};
  }
}

/// Collective, and the same on all ranks.
Verdict verify(const Path& path, const Groups& groups) {
  Verdict own = verify_own_files(path, groups.along(Axis::world));
  for (std::string& fault : gather_texts(groups, Axis::world, own.fault, "checkpoint faults")) {
    if (!fault.empty()) return {.fault = std::move(fault)};
  }
  return own;
}

struct Damage {
  int64_t step = 0;
  std::string fault;
};

/// Under their own names they would count as kept, and push good checkpoints out. Collective.
void pass_over(const Path& folder, const std::vector<Damage>& damaged, const Groups& groups,
               Findings& findings) {
  for (const auto& [step, fault] : damaged) {
    std::string fate;
    try {
      if (groups.rank() == 0)
        fate = "it is kept as " + set_aside(step_folder(folder, step)).filename().string();
    } catch (const std::filesystem::filesystem_error& error) {
      fate = "it cannot be renamed: " + error.code().message();
    }
    findings.warning("damaged-checkpoint", {.place = {step_folder(folder, step).string()}},
                     fmt::format("this checkpoint is damaged, so an earlier one is used: {}; {}",
                                 fault, broadcast_text(groups, fate, "damaged checkpoint")));
  }
}

}  // namespace

Checkpoint::Checkpoint(Path path) : path_(std::move(path)), manifest_(read_manifest(path_)) {}

Dtypes Checkpoint::dtypes() const {
  Dtypes dtypes;
  for (const SavedParam& param : manifest_.params) dtypes[param.name] = param.source_dtype;
  return dtypes;
}

void Checkpoint::require_params(const Declarations& model) const {
  std::map<std::string, Shape> unplaced;
  for (const SavedParam& param : manifest_.params) unplaced[param.name] = param.shape;
  Mismatches mismatches(model);
  for (const ParamSpec& spec : model.params) {
    if (spec.kind == ParamKind::borrowed) continue;
    const auto saved = unplaced.extract(spec.name);
    if (saved.empty()) {
      mismatches.missing(spec.name, spec.shape);
      mismatches.absent(spec);
    } else if (saved.mapped() != spec.shape) {
      mismatches.misshapen(spec.name, saved.mapped(), spec.shape);
    }
  }
  for (const auto& [name, shape] : unplaced) mismatches.extra(name, shape);
  mismatches.throw_if_any(path_);
}

void Checkpoint::load(const Plan& plan, const std::vector<StateTensor>& state) const {
  require_params(plan.model);
  std::vector<StateTensor> saved = state;
  std::erase_if(saved, [&](const StateTensor& tensor) {
    return plan.param(tensor.shard->id).kind == ParamKind::borrowed;
  });
  ShardReader reader(path_, manifest_.params);
  std::map<ParamId, Slots> wanted;
  for (const StateTensor& tensor : saved) wanted[tensor.shard->id].insert(tensor.slot);
  for (const auto& [id, slots] : wanted) require_slots(path_, reader.saved(plan.param(id)), slots);

  for (const auto& [shard, slot, tensor] : saved) {
    for (const HeldBox& held : shard->holding.boxes) {
      reader.read_slot(plan.param(shard->id), slot, held.box, rows_of(tensor, held));
    }
  }
}

std::optional<Checkpoint> newest_checkpoint(const Path& checkpoints_folder, const Groups& groups,
                                            Findings& findings) {
  // One rank lists the folder, so that all try the same steps whatever their caches show.
  const std::string listed = groups.rank() == 0 ? Json(saved_steps(checkpoints_folder)).dump() : "";
  const Json steps = Json::parse(broadcast_text(groups, listed, "checkpoint steps"));
  if (steps.empty()) return std::nullopt;

  std::vector<Damage> damaged;
  std::vector<std::string> faults;
  for (const int64_t step : steps) {
    const Path path = step_folder(checkpoints_folder, step);
    Verdict verdict = verify(path, groups);
    if (verdict.checkpoint) {
      pass_over(checkpoints_folder, damaged, groups, findings);
      return std::move(verdict.checkpoint);
    }
    faults.push_back(fmt::format("{}: {}", path.filename().string(), verdict.fault));
    damaged.push_back({step, std::move(verdict.fault)});
  }
  throw InputError(
      "every checkpoint in {} is damaged:{}\nRestore one from a copy; or, to start afresh, move "
      "the folder away or set another `output`",
      checkpoints_folder.string(), list_some("checkpoints", faults));
}

Checkpoint open_verified(const Path& step_or_parent_folder, const Groups& groups) {
  const std::optional<Path> found =
      groups.rank() == 0 ? find_checkpoint(step_or_parent_folder) : std::nullopt;
  const Path path = broadcast_text(groups, found.value_or(""), "checkpoint path");
  if (path.empty()) {
    throw InputError(
        "there is no checkpoint at {}; name a `step-N` folder, a `checkpoints` folder or a run's "
        "output",
        step_or_parent_folder.string());
  }
  Verdict verdict = verify(path, groups);
  if (!verdict.checkpoint) throw damaged_checkpoint(path, verdict.fault);
  return std::move(*verdict.checkpoint);
}

std::optional<Path> newest_checkpoint_path(const Path& checkpoints_folder) {
  const std::vector<int64_t> steps = saved_steps(checkpoints_folder);
  if (steps.empty()) return std::nullopt;
  return step_folder(checkpoints_folder, steps.front());
}

}  // namespace lockstep
