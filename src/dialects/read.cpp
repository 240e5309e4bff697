#include "dialects/read.h"

#include "recipe/load.h"
#include "recipe/yaml.h"

namespace lockstep {

Recipe read_recipe(const Path& path, const std::vector<std::string>& overrides,
                   Findings& findings) {
  Node document = read_yaml_file(path, findings);
  return load_recipe(std::move(document), path, parse_overrides(overrides, findings), findings);
}

}  // namespace lockstep
