#include "recipe/compounds.h"

#include <fmt/ranges.h>

#include "base/text.h"

namespace lockstep {
namespace {

constexpr int64_t kLargestDegree = int64_t{1} << 20;
constexpr int64_t kMostNewtonSchulzSteps = 1000;
constexpr const char* kRanges = "layers, such as 3, 0-2, \"0-2,5-7\" or a list of those";
constexpr const char* kSources = "a path, or a list of paths or of {path, weight}";

bool is_map(const Node& node) { return node.kind == Node::Kind::map; }

/// The entry that a map of this description cannot do without.
const Node& required(const Node& map, std::string_view name, std::string_view description) {
  const Node* entry = map.find_value(name);
  if (entry == nullptr) refuse_type(map, description);
  return *entry;
}

LayerRange read_range(const Node& part) {
  std::string written = spelling(part);
  for (const char* padded : {" -", "- "}) {
    if (const size_t at = written.find(padded); at != std::string::npos)
      written.replace(at, 2, "-");
  }
  const size_t dash = written.find('-');
  const auto first = number_spelt<uint32_t>(written.substr(0, dash));
  const auto last =
      dash == std::string::npos ? first : number_spelt<uint32_t>(written.substr(dash + 1));
  if (!first || !last) refuse_type(part, kRanges);
  if (*first > *last) {
    throw BadValue("out-of-range", part,
                   fmt::format("the range {} runs backwards; write {}-{}", written, *last, *first));
  }
  return {*first, *last};
}

LayerRanges read_ranges(const Node& node) {
  LayerRanges ranges;
  for (const Node& item : items_of(node)) {
    if (item.kind != Node::Kind::scalar) refuse_type(item, kRanges);
    for (const Node& part : split_at_commas(item)) ranges.push_back(read_range(part));
  }
  return ranges;
}

Json write_ranges(const LayerRanges& ranges) {
  if (ranges.empty()) return Json::array();
  std::vector<std::string> parts;
  for (const auto [first, last] : ranges) {
    parts.push_back(first == last ? fmt::format("{}", first) : fmt::format("{}-{}", first, last));
  }
  return fmt::format("{}", fmt::join(parts, ","));
}

DataSource read_source(const Node& item) {
  if (!is_map(item)) return {.path = text(kSources).read(item)};
  refuse_unknown_keys(item, {"path", "weight"});
  DataSource source{.path = text("a path").read(required(item, "path", kSources))};
  if (const Node* weight = item.find_value("weight")) source.weight = real(kPositive).read(*weight);
  return source;
}

std::vector<DataSource> read_sources(const Node& node) {
  std::vector<DataSource> sources;
  for (const Node& item : items_of(node)) {
    sources.push_back(read_source(item));
    if (sources.back().weight.has_value() != sources.front().weight.has_value()) {
      throw BadValue("contradiction", item,
                     fmt::format("only one of '{}' and '{}' has a weight; weigh all or none",
                                 sources.front().path, sources.back().path));
    }
  }
  return sources;
}

Json write_sources(const std::vector<DataSource>& sources) {
  Json list;
  for (const auto& [path, weight] : sources) {
    list.push_back(weight ? Json{{"path", path}, {"weight", *weight}} : Json(path));
  }
  return list.size() == 1 && list.front().is_string() ? list.front() : list;
}

}  // namespace

const std::vector<std::string>& module_names() {
  static const std::vector<std::string> names{"attention",
                                              "mlp",
                                              "mlp.activation",
                                              "mlp.experts",
                                              "mlp.experts.activation",
                                              "mlp.shared",
                                              "mlp.shared.activation",
                                              "residual"};
  return names;
}

ValueType<LayerRanges> layer_ranges() { return {kRanges, read_ranges, write_ranges}; }

ValueType<std::map<Module, LayerRanges>> layers_by_module() {
  const std::string description =
      fmt::format("a map from modules ({}) to layers", fmt::join(module_names(), ", "));
  const auto module = choice<Module>(module_names());
  const auto read = [=](const Node& node) {
    if (!is_map(node)) refuse_type(node, description);
    refuse_unknown_keys(node, module_names());
    std::map<Module, LayerRanges> selection;
    for (const Node& entry : node.children) {
      if (entry.kind == Node::Kind::null) continue;
      selection[module.read(from_json(entry.key, entry.origin))] = read_ranges(entry);
    }
    return selection;
  };
  const auto write = [=](const std::map<Module, LayerRanges>& selection) {
    Json map = Json::object();
    for (const auto& [part, ranges] : selection) {
      map[module.write(part).get<std::string>()] = write_ranges(ranges);
    }
    return map;
  };
  return {description, read, write};
}

ValueType<Path> folder() {
  const auto name = text("a folder");
  return {name.description, name.read, [](const Path& path) { return Json(path.string()); }};
}

ValueType<std::vector<DataSource>> data_sources() {
  return {kSources, read_sources, write_sources};
}

ValueType<EvalData> eval_data() {
  const auto fraction = real({.most = 1, .includes_least = false, .includes_most = false});
  const auto read = [=](const Node& node) {
    return node.scalar.is_number() ? EvalData{.fraction = fraction.read(node)}
                                   : EvalData{.sources = read_sources(node)};
  };
  const auto write = [](const EvalData& data) {
    return data.fraction ? Json(*data.fraction) : write_sources(data.sources);
  };
  return {fmt::format("{}, or {}", kSources, fraction.description), read, write};
}

ValueType<std::map<std::string, std::string>> map_of_text(const std::string& description,
                                                          const std::string& each_value) {
  using Entries = std::map<std::string, std::string>;
  const auto read = [=](const Node& node) {
    if (!is_map(node)) refuse_type(node, description);
    Entries entries;
    for (const Node& entry : node.children) {
      if (entry.kind != Node::Kind::null) entries[entry.key] = text(each_value).read(entry);
    }
    return entries;
  };
  return {description, read, [](const Entries& entries) { return Json(entries); }};
}

ValueType<std::map<std::string, std::string>> column_names() {
  return map_of_text("a map, such as {prompt: question, completion: answer}", "a column's name");
}

ValueType<std::vector<double>> split_shares() {
  const std::string description = "up to three numbers ≥ 0, not all 0, such as [98, 2, 0]";
  const auto numbers = list_of(real(kNotNegative));
  const auto read = [=](const Node& node) {
    const Node parts{.kind = Node::Kind::list, .children = split_at_commas(node)};
    std::vector<double> shares = numbers.read(node.kind == Node::Kind::scalar ? parts : node);
    if (shares.size() > 3 || (!shares.empty() && std::ranges::max(shares) == 0)) {
      refuse_type(node, description);
    }
    return shares;
  };
  return {description, read, numbers.write};
}

ValueType<BatchRamp> batch_ramp() {
  const std::string description = "{start, increment, samples}, each a whole number ≥ 1";
  const auto read = [=](const Node& node) {
    if (!is_map(node)) refuse_type(node, description);
    refuse_unknown_keys(node, {"start", "increment", "samples"});
    const auto count = [&](const char* name) {
      return whole(1).read(required(node, name, description));
    };
    return BatchRamp{count("start"), count("increment"), count("samples")};
  };
  const auto write = [](const BatchRamp& ramp) {
    return Json{{"start", ramp.start}, {"increment", ramp.increment}, {"samples", ramp.samples}};
  };
  return {description, read, write};
}

ValueType<std::vector<NewtonSchulzPhase>> newton_schulz_schedule() {
  const std::string description = "{coefficients: [a, b, c], steps: n}";
  const auto read_phase = [=](const Node& node) {
    if (!is_map(node)) refuse_type(node, description);
    refuse_unknown_keys(node, {"coefficients", "steps"});
    return NewtonSchulzPhase{
        reals<3>(kAnyNumber).read(required(node, "coefficients", description)),
        whole(1, kMostNewtonSchulzSteps).read(required(node, "steps", description))};
  };
  const auto write_phase = [](const NewtonSchulzPhase& phase) {
    return Json{{"coefficients", phase.coefficients}, {"steps", phase.steps}};
  };
  const auto phases = list_of<NewtonSchulzPhase>({description, read_phase, write_phase});
  const auto read = [=](const Node& node) {
    if (node.children.empty()) refuse_type(node, "a list of at least one " + description);
    return phases.read(node);
  };
  return {phases.description, read, phases.write};
}

ValueType<int64_t> parallel_degree() { return whole(1, kLargestDegree); }

ValueType<int64_t> shard_degree() {
  const auto degree = parallel_degree();
  const std::string description = degree.description + ", or -1";
  const auto read = [=](const Node& node) {
    const int64_t value = whole(-1, kLargestDegree).read(node);
    if (value == 0) {
      throw BadValue("out-of-range", node,
                     "cannot be 0; use 1 for no sharding, or -1 for all ranks");
    }
    return value;
  };
  return {description, read, degree.write};
}

ValueType<Node> config_tree() {
  const std::string description = "a map of Hugging Face config keys";
  const auto read = [=](const Node& node) {
    if (!is_map(node)) refuse_type(node, description);
    return node;
  };
  const auto write = [](const Node& node) { return is_map(node) ? to_json(node) : Json::object(); };
  return {description, read, write};
}

}  // namespace lockstep
