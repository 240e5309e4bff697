#include "convert/tp_plan/memory_names.h"

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "models/families/read_model.h"
#include "models/language_model.h"
#include "plan/tp_notation.h"
#include "weights/file_tensors.h"

namespace lockstep::tp {
namespace {

/// By a tensor's name in any spelling. The last spelling is that of transformers' modules.
std::map<std::string, NamedShape> memory_tensors(const Declarations& model, const NameMap& names) {
  std::map<std::string, NamedShape> tensors;
  for (const ParamSpec& spec : model.params) {
    const NameRule rule = rule_of(spec, names);
    for (const FileTensor& whole : file_tensors(spec, rule.spellings.back())) {
      for (const std::vector<std::string>& spelling : rule.spellings) {
        for (const FileTensor& part : file_tensors(spec, spelling)) {
          if (intersection(part.box, whole.box) != part.box) continue;
          tensors[part.name] = {whole.name, whole.shape};
        }
      }
    }
  }
  return tensors;
}

}  // namespace

ModelShapes with_memory_names(ModelShapes model) {
  const Recipe recipe;
  Findings of_config;  // They only say that the family is not one of ours, which it need not be.
  const std::optional<ModelDescription> ours =
      read_model(recipe, {.config = model.config}, of_config);
  if (!ours || ours->names.at("embedding.weight").spellings.size() == 1) return model;

  const std::map<std::string, NamedShape> in_memory =
      memory_tensors(LanguageModel(ours->config, recipe).declarations(), ours->names);
  std::set<std::string> listed;
  for (NamedShape& tensor : std::exchange(model.tensors, {})) {
    if (const auto found = in_memory.find(tensor.name); found != in_memory.end()) {
      if (listed.insert(found->second.name).second) model.tensors.push_back(found->second);
      continue;
    }
    // The scales of a quantised weight go where it goes.
    const bool is_scale = leaf_of(tensor.name).find("scale") != std::string_view::npos &&
                          in_memory.contains(std::string(parent_of(tensor.name)) + ".weight");
    if (!is_scale) model.tensors.push_back(std::move(tensor));
  }
  return model;
}

}  // namespace lockstep::tp
