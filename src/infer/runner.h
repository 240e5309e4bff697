#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "models/families/read_model.h"
#include "models/language_model.h"
#include "parallel/groups.h"
#include "parallel/store.h"
#include "stream/states.h"

namespace lockstep {

/// A language model that is only run, placed on some ranks. It holds no tensors and knows no rank,
/// so thread ranks share one.
struct FrozenModel {
  Recipe recipe;  ///< Only what was taken from the user's.
  ModelSource source;
  NameMap names;
  Json exported_config;
  LanguageModel model;
  Plan plan;

  const ModelConfig& config() const { return model.config(); }
};

/// The fewest ranks that `serve.tensor` and `serve.expert` fit on.
int replica_ranks(const Recipe& recipe);

/// Of the recipe it takes `model`, `precision`, `seed`, and `serve.tensor` and `serve.expert` as
/// the degrees. It reads no weights. Null if the config has errors; the result can run only if no
/// error was found.
std::unique_ptr<FrozenModel> plan_frozen_model(const Recipe& recipe, int ranks, Findings& findings);

/// This rank's part of a frozen model, with its weights. All ranks make the same calls with the
/// same arguments. The model and the world must outlive it.
class Runner {
 public:
  /// Loads the weights; throws InputError if they do not fit the config.
  Runner(const FrozenModel& model, World& world);

  const FrozenModel& model() const { return model_; }
  const Groups& groups() const { return groups_; }
  const ParamStore& store() const { return store_; }

  /// Prefills one sample. A capture layer counts the layers applied, and gives tapped_state() of
  /// their output; the last must be the model's depth, and gives the output of the final norm.
  /// The planes are in the recipe's precision, and are defined on the first `serve.tensor` ranks.
  /// Bad arguments throw InputError on every rank, before any of them communicates.
  HiddenStates capture(std::span<const int64_t> ids, const std::vector<int64_t>& capture_layers);

 private:
  const FrozenModel& model_;
  Groups groups_;
  ParamStore store_;
};

}  // namespace lockstep
