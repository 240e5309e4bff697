#include "dialects/read.h"

#include "dialects/bare_config.h"
#include "dialects/jobs/read_job.h"
#include "dialects/mindformers/translate.h"
#include "dialects/modelopt/translate.h"
#include "dialects/primus/translate.h"
#include "recipe/load.h"
#include "recipe/yaml.h"

namespace lockstep {

Recipe read_recipe(const Path& path, const std::vector<std::string>& overrides,
                   Findings& findings) {
  Node document = read_yaml_file(path, findings);
  const std::vector<Override> changes = parse_overrides(overrides, findings);
  if (jobs::is_job(document)) return jobs::read_training_recipe(path, changes, findings);
  return read_recipe(std::move(document), path, changes, findings);
}

Recipe read_recipe(Node document, const Path& path, const std::vector<Override>& changes,
                   Findings& findings) {
  if (is_bare_config(document)) return recipe_for_config(document, path, changes, findings);
  if (primus::recognises(document)) {
    return primus::translate(std::move(document), path, changes, findings);
  }
  if (modelopt::recognises(document)) {
    return modelopt::translate(std::move(document), path, changes, findings);
  }
  if (mindformers::recognises(document)) {
    return mindformers::translate(std::move(document), path, changes, findings);
  }
  return load_recipe(std::move(document), path, changes, findings);
}

}  // namespace lockstep
