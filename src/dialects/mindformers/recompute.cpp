// The recompute section, whose patterns on MindFormers' module paths become native modules.

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <regex>

#include "dialects/mindformers/sections.h"
#include "recipe/compounds.h"
#include "recipe/resolved.h"

namespace lockstep::mindformers {
namespace {

/// A module's layers, and the pattern that reaches furthest, which is to blame if one is too far.
struct Selected {
  LayerRanges layers;
  Origin origin;
};

constexpr const char* kNative = "train.recompute_modules";
/// Paths in the multi-token prediction layer start with this.
constexpr const char* kMtpPrefix = "transformer_layer.";
/// std::regex recurses over a pattern.
constexpr size_t kLongestPattern = 512;

struct ModulePath {
  std::string path;              ///< Relative to the layer.
  std::optional<Module> native;  ///< Unset if it is recomputed only with what contains it.
};

/// Each follows what contains it.
const std::vector<ModulePath>& module_paths() {
  static const std::vector<ModulePath> paths{
      {"input_layernorm"},
      {"pre_mlp_layernorm"},
      {"attn_hc", Module::residual},
      {"ffn_hc", Module::residual},
      {"self_attention", Module::attention},
      {"self_attention.linear_qkv"},
      {"self_attention.q_layernorm"},
      {"self_attention.k_layernorm"},
      {"self_attention.linear_qb"},
      {"self_attention.linear_kvb"},
      {"self_attention.core_attention"},
      {"self_attention.linear_proj"},
      {"mlp", Module::mlp},
      {"mlp.linear_fc1"},
      {"mlp.activation_func", Module::mlp_activation},
      {"mlp.linear_fc2"},
      {"mlp.router"},
      {"mlp.experts", Module::mlp_experts},
      {"mlp.experts.activation_func", Module::mlp_experts_activation},
      {"mlp.shared_experts", Module::mlp_shared},
      {"mlp.shared_experts.linear_fc1"},
      {"mlp.shared_experts.activation_func", Module::mlp_shared_activation},
      {"mlp.shared_experts.linear_fc2"},
  };
  return paths;
}

std::regex compile(const Node& entry) {
  if (entry.key.size() > kLongestPattern) {
    throw BadValue("bad-pattern", entry,
                   fmt::format("is longer than {} bytes; split it", kLongestPattern));
  }
  try {
    return std::regex(entry.key);
  } catch (const std::regex_error& failure) {
    throw BadValue("bad-pattern", entry,
                   fmt::format("is not a regular expression ({}); '.*' is what matches anything",
                               failure.what()));
  }
}

/// The outermost modules whose path, after the prefix, the pattern matches whole.
std::vector<ModulePath> matches_of(const std::regex& pattern, const std::string& prefix) {
  std::vector<ModulePath> matches;
  for (const ModulePath& module : module_paths()) {
    const bool is_covered = !matches.empty() && is_within(module.path, matches.back().path);
    if (!is_covered && std::regex_match(prefix + module.path, pattern)) matches.push_back(module);
  }
  return matches;
}

/// In ascending order, with overlapping ranges joined: several patterns may name one module.
LayerRanges joined(LayerRanges ranges) {
  std::ranges::sort(ranges, {}, &LayerRange::first);
  LayerRanges result;
  for (const LayerRange range : ranges) {
    if (result.empty() || range.first > result.back().last) result.push_back(range);
    result.back().last = std::max(result.back().last, range.last);
  }
  return result;
}

class Selector {
 public:
  explicit Selector(Translation& translation)
      : findings_(translation.findings_for(kNative)),
        mtp_layer_(config_count(translation, "num_hidden_layers")),
        has_mtp_(config_count(translation, "num_nextn_predict_layers") > 0) {}

  /// The value of the native key.
  Node read(const Node& patterns) {
    if (patterns.kind != Node::Kind::map) refuse_type(patterns, "a map from patterns to layers");
    for (const Node& entry : patterns.children) {
      try {
        if (entry.kind != Node::Kind::null) add_pattern(entry);
      } catch (const BadValue& bad) {
        findings_.add(bad.finding());
      }
    }
    Node modules{.kind = Node::Kind::map, .origin = patterns.origin};
    for (const auto& [module, selected] : selection_) {
      Node layers = from_json(layer_ranges().write(selected.layers), selected.origin);
      layers.key = name_of(module);
      modules.put(std::move(layers));
    }
    return modules;
  }

 private:
  void add_pattern(const Node& entry) {
    const std::regex pattern = compile(entry);
    const LayerRanges ranges = layer_ranges().read(entry);
    const auto in_trunk = matches_of(pattern, "");
    const auto in_mtp = matches_of(pattern, kMtpPrefix);
    const bool names_mtp = has_mtp_ && std::ranges::any_of(ranges, [&](LayerRange range) {
                             return range.first <= mtp_layer_ && mtp_layer_ <= range.last;
                           });
    if (!in_trunk.empty()) {
      select(entry, in_trunk, ranges);
      if (names_mtp && in_mtp.empty()) note_mtp_difference(entry);
    } else if (!in_mtp.empty()) {
      select(entry, in_mtp, from_mtp_layer_on(ranges));
      if (!names_mtp) warn_of_missed_mtp(entry);
    } else {
      findings_.warning("unmatched-pattern", entry.origin,
                        "matches no module, so it recomputes nothing; it must match a whole path "
                        "inside a layer, such as self_attention or mlp.experts");
    }
  }

  void select(const Node& entry, const std::vector<ModulePath>& modules,
              const LayerRanges& ranges) {
    std::vector<std::string> kept;
    for (const auto& [path, native] : modules) {
      if (!native) kept.push_back(path);
      if (!native || ranges.empty()) continue;
      auto& [layers, origin] = selection_[*native];
      if (layers.empty() || joined(ranges).back().last > layers.back().last) origin = entry.origin;
      layers.insert(layers.end(), ranges.begin(), ranges.end());
      layers = joined(layers);
    }
    if (kept.empty()) return;
    findings_.warning(
        "no-effect", entry.origin,
        fmt::format("has no effect on {}, which cannot be recomputed alone here; name "
                    "the module around it, or list the layer in full_recompute_layer",
                    fmt::join(kept, ", ")));
  }

  LayerRanges from_mtp_layer_on(LayerRanges ranges) const {
    std::erase_if(ranges, [&](LayerRange range) { return range.last < mtp_layer_; });
    for (LayerRange& range : ranges) range.first = std::max(range.first, mtp_layer_);
    return ranges;
  }

  void note_mtp_difference(const Node& entry) {
    findings_.note(kDiffersUpstream, entry.origin,
                   fmt::format("includes layer {}, the multi-token prediction layer; MindFormers "
                               "would miss it, because its paths start with '{}'",
                               mtp_layer_, kMtpPrefix));
  }

  void warn_of_missed_mtp(const Node& entry) {
    const std::string layer = has_mtp_ ? fmt::format("is number {}; name that one", mtp_layer_)
                                       : "this model lacks; remove it";
    findings_.warning("unmatched-pattern", entry.origin,
                      fmt::format("recomputes nothing in layers {}: it matches only in the "
                                  "multi-token prediction layer, which {}",
                                  to_json(entry).dump(), layer));
  }

  Findings& findings_;
  int64_t mtp_layer_;
  bool has_mtp_;
  std::map<Module, Selected> selection_;
};

}  // namespace

void translate_recompute(Translation& translation) {
  const std::string mode = "recompute.mode";
  translation.choose(
      {mode, "train.recompute", {{"None", "none"}, {"full", "full"}, {"select", "selective"}}});
  translation.copy({{"recompute.full_recompute_layer", "train.recompute_layers"}});
  translation.ignore({{"recompute.exclude_op", "a recomputed module keeps none of its outputs"}});

  const std::string key = "recompute.select_module";
  const auto read = [&](const Node& patterns) { return Selector(translation).read(patterns); };
  if (const auto selection = translation.read(key, ValueType<Node>{.read = read}, kNative)) {
    translation.set_tree(kNative, *selection);
  }

  const auto kind = translation.effective("train.recompute", text());
  // The native `full` means every layer, not just those that the file lists.
  if (kind == "full" && translation.is_superseded("train.recompute")) {
    translation.unset("train.recompute_layers");
    translation.unset(kNative);
  }
  if (kind == "none") return;
  const std::string needed = kind == "full" ? "recompute.full_recompute_layer" : key;
  if (translation.find(needed) == nullptr && !translation.is_superseded("train.recompute")) {
    translation.findings_for(kind == "full" ? "train.recompute_layers" : kNative)
        .error("missing-key", translation.origin(mode),
               fmt::format("needs {}, to say what is recomputed", needed));
  }
}

}  // namespace lockstep::mindformers
