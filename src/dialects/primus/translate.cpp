#include "dialects/primus/translate.h"

#include "dialects/primus/sections.h"
#include "recipe/bind.h"

namespace lockstep::primus {

bool recognises(const Node& document) {
  if (document.has("modules.pre_trainer")) return true;
  // One foreign key is more likely a slip in a native recipe.
  int keys = document.has("extends") ? 1 : 0;
  for (const char* key : {"work_group", "user_name", "exp_name", "workspace", "modules"}) {
    if (document.has(key)) ++keys;
  }
  return keys > 1;
}

Recipe translate(Node document, const Path& file, const std::vector<Override>& overrides,
                 Findings& findings) {
  const Experiment experiment = read_experiment(std::move(document), file, overrides, findings);
  Translation translation(experiment.settings(), file.string(), experiment.native_overrides,
                          findings);
  // Later sections depend on the results of earlier ones.
  translate_model(translation, experiment);
  translate_noising(translation);
  translate_precision(translation);
  translate_steps(translation);
  translate_optimizer(translation);
  translate_layout(translation);
  translate_files(translation, experiment);
  translate_data(translation);
  translate_evaluation(translation);
  report_other_keys(translation, experiment, file);
  return bind_recipe(translation.finish(), file.string(), findings);
}

bool skips_training(const Recipe& recipe) {
  return recipe.data.train.empty() && recipe.origin("data.train").key == "skip_train";
}

}  // namespace lockstep::primus
