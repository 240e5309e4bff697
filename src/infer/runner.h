#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "models/families/read_model.h"
#include "models/kv_cache.h"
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
/// the degrees; without the latter, experts are spread over as many ranks as they can be. It reads
/// no weights. Null if the config has errors; the result can run only if no error was found.
std::unique_ptr<FrozenModel> plan_frozen_model(const Recipe& recipe, int ranks, Findings& findings);

/// Throws InputError unless there are tokens, and all are in the model's vocabulary.
void check_token_ids(std::span<const int64_t> ids, const ModelConfig& config);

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

  /// One pass over further tokens of the cache's sequences, for a model with as many ranks as its
  /// tensor degree. Every rank gets their states, as capture() has them but on the device.
  at::Tensor extend(KvCache& cache, const std::vector<Continuation>& continuations,
                    const std::vector<int64_t>& capture_layers);

  /// [ids, width]
  at::Tensor embed(const std::vector<int64_t>& ids) const;
  /// The head on normed states [rows, width], for this tensor rank's part of the vocabulary.
  at::Tensor own_logits(const at::Tensor& states) const;
  /// For each row the token of the largest logit, or the lowest of several. Throws Error if that
  /// logit is not finite.
  std::vector<int64_t> best_tokens(const at::Tensor& states) const;

 private:
  /// [tokens of the row, capture layers, width]
  at::Tensor run_layers(Row row, const CachedPass* cache,
                        const std::vector<int64_t>& capture_layers);
  int64_t first_token_of(ParamId table) const;

  const FrozenModel& model_;
  Groups groups_;
  ParamStore store_;
};

}  // namespace lockstep
