#include "convert/tp_plan/own_placement.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/table.h"
#include "base/text.h"
#include "models/families/read_model.h"
#include "models/flux/folder.h"
#include "models/flux/model.h"
#include "models/language_model.h"
#include "plan/tp_notation.h"
#include "weights/folder.h"
#include "weights/step_folders.h"

namespace lockstep {
namespace {

Path config_to_place(const Path& path) {
  if (!std::filesystem::is_directory(path)) {
    if (path.extension() == ".safetensors") return path.parent_path() / kConfigFile;
    if (lower_case(path.extension()) == ".json" || !std::filesystem::exists(path)) return path;
    throw InputError(
        "{} is no model, config or tokenised data; for text, inspect what `lockstep "
        "prepare text` makes of it, and for a recipe use `lockstep check`",
        path.string());
  }
  Path own = flux::transformer_folder(path) / kConfigFile;
  if (std::filesystem::exists(own)) return own;
  if (const std::optional<Path> checkpoint = find_checkpoint(path))
    return *checkpoint / kConfigFile;
  throw InputError("{} has no {}; name a model's folder, its config or a checkpoint", path.string(),
                   kConfigFile);
}

std::string family_name(const OwnPlacement& placement) {
  if (flux::describes_flux(placement.config)) return "flux";
  return placement.config.find("model_type")->scalar.get<std::string>();
}

int64_t placed_parameters(const Declarations& model) {
  int64_t total = 0;
  for (const ParamSpec& spec : model.params) {
    if (spec.kind != ParamKind::buffer) total += spec.elements();
  }
  return total;
}

std::string_view kind_in_words(ParamKind kind) {
  if (kind == ParamKind::buffer) return "buffer";
  return kind == ParamKind::frozen ? "frozen" : "trained";
}

OwnPlacement flux_placement(const Node& config) {
  Findings findings;
  const std::optional<flux::Config> read = flux::read_config(config, {}, findings);
  findings.throw_if_errors<InputError>();
  const flux::Model model(read.value(), Recipe{});
  return {config, model.declarations(), placement_of(model.declarations(), model.names())};
}

}  // namespace

OwnPlacement own_placement(const Path& path) {
  const Path file = config_to_place(path);
  const Node config = read_json_file(file);
  if (config.find("model_type") == nullptr && !flux::describes_flux(config)) {
    throw InputError(
        "{} is no model's config: it has no `model_type`; to audit a list of tensors, "
        "add --tp-plan FILE",
        file.string());
  }
  return own_placement(config);
}

OwnPlacement own_placement(const Node& config) {
  if (flux::describes_flux(config)) return flux_placement(config);
  Recipe recipe;
  recipe.model.from = config.origin.place.file;
  Findings findings;
  const std::optional<ModelDescription> description =
      read_model(recipe, {.config = config}, findings);
  if (!description) throw InputError("{}", findings.describe_errors());
  OwnPlacement own{config, LanguageModel(description->config, recipe).declarations()};
  own.tensors = placement_of(own.model, description->names);
  return own;
}

std::string to_text(const OwnPlacement& placement) {
  std::vector<Table::Row> kinds;
  std::map<Table::Row, int64_t> counts;
  for (const TensorPlacement& tensor : placement.tensors) {
    const ParamKind kind = placement.model.params[tensor.param].kind;
    std::string where = tensor.split;
    if (!tensor.axis.empty()) where += fmt::format(", over {}", tensor.axis);
    if (kind != ParamKind::trained) where += fmt::format(" ({})", kind_in_words(kind));
    const Table::Row row{tp::generic_name(tensor.name), fmt::format("{}", tensor.shape),
                         std::string(tensor.style), where};
    if (counts[row]++ == 0) kinds.push_back(row);
  }
  std::vector<Table::Row> rows{{"tensor", "count", "shape", "style", "placement"}};
  for (const Table::Row& kind : kinds) {
    rows.push_back({kind[0], with_commas(counts[kind]), kind[1], kind[2], kind[3]});
  }
  return fmt::format("Placement of {}: {} parameters in {} tensors\n\n{}", family_name(placement),
                     with_commas(placed_parameters(placement.model)),
                     with_commas(std::ssize(placement.tensors)),
                     to_string(Table{std::vector(5, Table::Align::left), rows}));
}

Json to_json(const OwnPlacement& placement) {
  Json tensors = Json::array();
  for (const TensorPlacement& tensor : placement.tensors) {
    const ParamSpec& spec = placement.model.params[tensor.param];
    tensors.push_back({{"name", tensor.name},
                       {"shape", tensor.shape},
                       {"parameter", spec.name},
                       {"kind", kind_in_words(spec.kind)},
                       {"style", tensor.style},
                       {"split", tensor.split},
                       {"over", tensor.axis.empty() ? Json() : Json(tensor.axis)}});
  }
  return {{"family", family_name(placement)},
          {"parameters", placed_parameters(placement.model)},
          {"placement", std::move(tensors)}};
}

}  // namespace lockstep
