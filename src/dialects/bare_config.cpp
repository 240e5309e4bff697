#include "dialects/bare_config.h"

#include <algorithm>
#include <numeric>

#include "dialects/modelopt/translate.h"
#include "recipe/load.h"

namespace lockstep {

bool is_bare_config(const Node& document) {
  return document.has("model_type") && !document.has("model") && !document.has("extends");
}

Recipe recipe_for_config(const Node& config, const Path& file,
                         const std::vector<Override>& overrides, Findings& findings) {
  const std::string mtp_key = "model.config.num_nextn_predict_layers";
  Node document{.kind = Node::Kind::map};
  document.put("model.from", from_json(file.string(), {"model.from", {file.string()}}));
  const Node* mtp_layers = config.find_value("num_nextn_predict_layers");
  if (mtp_layers != nullptr && mtp_layers->scalar != Json(0) &&
      std::ranges::count(overrides, mtp_key, &Override::key) == 0) {
    document.put(mtp_key, from_json(0, mtp_layers->origin));
    findings.note("mtp-left-out", mtp_layers->origin,
                  fmt::format("the multi-token prediction layer is left out, as it is in "
                              "transformers; {}=1 adds it",
                              mtp_key));
  }
  return load_recipe(std::move(document), file, overrides, findings);
}

Recipe with_batch_for(int ranks, Recipe recipe) {
  if (recipe.model.from == recipe.file && !recipe.is_set("train.global_batch")) {
    TrainSettings& train = recipe.train;
    train.global_batch = std::lcm(train.global_batch, ranks * train.micro_batch);
  }
  if (modelopt::has_batch_per_rank(recipe)) {
    const ParallelSettings& parallel = recipe.parallel;
    recipe.train.global_batch *=
        std::max<int64_t>(1, ranks / parallel.tensor / parallel.pipeline / parallel.context);
    recipe.origins["train.global_batch"].key = "train.global_batch";
  }
  return recipe;
}

}  // namespace lockstep
