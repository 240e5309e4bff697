#include "dialects/primus/experiment.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "dialects/translation.h"
#include "recipe/scalar.h"
#include "recipe/values.h"
#include "recipe/variables.h"
#include "recipe/yaml.h"

namespace lockstep::primus {
namespace {

const std::string kModule = "modules.pre_trainer";
const std::string kModuleOverrides = kModule + ".overrides";

/// Bounds the work when files extend the same ones again and again.
constexpr int kMostExtendedFiles = 256;

/// Unlike a native recipe, Primus types any text that a variable has changed.
void expand_and_retype(Node& node, Findings& findings) {
  for (Node& child : node.children) expand_and_retype(child, findings);
  if (!node.scalar.is_string()) return;
  const Json before = node.scalar;
  expand_variables(node, findings);
  if (!node.scalar.is_string() || node.scalar == before) return;
  if (!typed_scalar(spelling(node)).is_null()) assign_typed(node, spelling(node));
}

class Ancestry {
 public:
  explicit Ancestry(Findings& findings) : findings_(findings) {}

  /// The document over the files that it extends, of which later ones prevail.
  Node flattened(Node document, const Path& file) {
    if (document.kind == Node::Kind::null) document.kind = Node::Kind::map;
    if (document.kind != Node::Kind::map) {
      throw InputError("{}: expected a map of settings", file.string());
    }
    Node base{.kind = Node::Kind::map};
    chain_.push_back(file);
    if (const Node* extends = document.find_value("extends")) {
      for (Node parent : items_of(*extends)) {
        Findings of_name;
        expand_variables(parent, of_name);
        of_name.throw_if_errors<InputError>();
        const Path path = file.parent_path() / text("a file, or a list of files").read(parent);
        base = merged(std::move(base), read(path, parent.origin));
      }
    }
    chain_.pop_back();
    document.erase("extends");
    return merged(std::move(base), document);
  }

  Node read(const Path& path, const Origin& asked_at) {
    const std::string where = fmt::format("{}: {}", to_string(asked_at.place), asked_at.key);
    std::error_code missing;
    const auto is_same = [&](const Path& file) { return equivalent(file, path, missing); };
    if (std::ranges::any_of(chain_, is_same)) {
      throw InputError("{}: goes in a circle, back to {}; remove one link", where, path.string());
    }
    if (++files_ > kMostExtendedFiles) {
      throw InputError("{}: more than {} files are extended", where, kMostExtendedFiles);
    }
    if (!exists(path, missing)) throw InputError("{}: there is no {}", where, path.string());
    const Path file = std::filesystem::canonical(absolute(path).parent_path()) / path.filename();
    return flattened(read_yaml_file(file, findings_), file);
  }

 private:
  Findings& findings_;
  std::vector<Path> chain_;
  int files_ = 0;
};

/// `primus/configs` in a folder above the file that names the preset, the recipe, or here.
Path find_presets(const Node& name, const Path& recipe) {
  for (const Path& start : {Path(name.origin.place.file), recipe, Path("here")}) {
    std::error_code absent;
    for (Path folder = weakly_canonical(absolute(start), absent); folder.has_relative_path();) {
      folder = folder.parent_path();
      if (is_directory(folder / "primus/configs", absent)) return folder / "primus/configs";
    }
  }
  throw InputError(
      "{}: {}: the preset {} is to be found under primus/configs, which no folder above the recipe "
      "or the working folder has; move the recipe into a checkout of Primus, or start from one",
      to_string(name.origin.place), name.origin.key, spelling(name));
}

/// `key` is `config` or `model`, and `section` the folder of such presets.
Node read_preset(const Node& module, std::string_view key, std::string_view section,
                 const Path& recipe, Findings& findings) {
  const Node* name = module.find_value(key);
  if (name == nullptr) {
    throw InputError("{}: {} names no `{}` preset", recipe.string(), kModule, key);
  }
  Path path = text("a preset's file").read(*name);
  if (!path.has_extension()) path += ".yaml";
  if (path.is_relative()) path = find_presets(*name, recipe) / section / "megatron" / path;
  return Ancestry(findings).read(path, name->origin);
}

bool is_native_override(const std::string& key) {
  // These are sections of a native recipe, and single keys of Primus.
  if (key == "model" || key == "optimizer" || key == "profile") return false;
  return starts_as_native_key(key, {});
}

/// Where a key of the command line lies in an experiment's file.
std::string path_in_file(const std::string& key) {
  const std::string first = key.substr(0, key.find('.'));
  const std::set<std::string> top{"work_group", "user_name", "exp_name",
                                  "workspace",  "platform",  "modules"};
  const std::set<std::string> in_module{"framework", "config", "model", "trainer_class"};
  if (top.contains(first)) return key;
  return join_keys(in_module.contains(first) ? kModule : kModuleOverrides, key);
}

/// Copies the entries named in `copied`, and refuses those that are neither that nor `structural`.
void take_entries(const Node& section, const std::vector<std::string>& copied,
                  std::vector<std::string> structural, Node& written, Findings& findings) {
  structural.insert(structural.end(), copied.begin(), copied.end());
  for (const Node& entry : section.children) {
    if (std::ranges::count(copied, entry.key) > 0) written.put(entry);
    if (std::ranges::count(structural, entry.key) > 0 || entry.kind == Node::Kind::null) continue;
    const std::string hint = did_you_mean(entry.key, structural);
    findings.error(
        "unknown-key", entry.origin,
        "is not known in this place" +
            (hint.empty() ? "; the trainer's settings go in " + kModuleOverrides : hint));
  }
}

const Node& trainer_module(const Node& document, const Path& file, Findings& findings) {
  const Node* module = document.find_value(kModule);
  if (module == nullptr || module->kind != Node::Kind::map) {
    throw InputError("{}: has no {}, the only module of Primus that is implemented", file.string(),
                     kModule);
  }
  const Node* framework = module->find_value("framework");
  if (framework == nullptr || framework->scalar != "megatron") {
    throw InputError("{}: {}.framework must be megatron, the only one that is implemented",
                     to_string((framework != nullptr ? framework : module)->origin.place), kModule);
  }
  for (const Node& other : document.find("modules")->children) {
    if (&other == module || other.kind == Node::Kind::null) continue;
    findings.error("unsupported", other.origin,
                   fmt::format("only pre_trainer is implemented; {}=null leaves this module out",
                               other.origin.key));
  }
  return *module;
}

/// Applies the overrides in Primus' keys, and returns the others.
std::vector<Override> apply_source_overrides(Node& document, const std::vector<Override>& overrides,
                                             Findings& findings) {
  // A value that an override replaces needs no variables, and an override's are expanded already.
  std::vector<Override> native;
  std::vector<Override> own;
  for (const Override& change : overrides) {
    (is_native_override(change.key) ? native : own).push_back(change);
    const std::string path = path_in_file(change.key);
    if (document.has(path)) document.put(path, {});
  }
  expand_and_retype(document, findings);
  for (const Override& change : own) {
    const std::string path = path_in_file(change.key);
    const bool clears = change.value.kind == Node::Kind::null && document.has(path);
    // Such a null counts as the file's own, so that a key that is not known can be cleared too.
    document.put(path, clears ? Node{} : change.value);
  }
  return native;
}

}  // namespace

Experiment read_experiment(Node document, const Path& file, const std::vector<Override>& overrides,
                           Findings& findings) {
  document = Ancestry(findings).flattened(std::move(document), file);
  Experiment experiment{.written = {.kind = Node::Kind::map},
                        .native_overrides = apply_source_overrides(document, overrides, findings)};
  const Node& module = trainer_module(document, file, findings);
  if (const Node* own = module.find_value("overrides")) {
    if (own->kind != Node::Kind::map) refuse_type(*own, "a map of settings");
    experiment.written = *own;
  }
  Node& written = experiment.written;
  take_entries(document, {"work_group", "user_name", "exp_name", "workspace", "platform"},
               {"modules"}, written, findings);
  take_entries(module, {"trainer_class"}, {"framework", "config", "model", "overrides"}, written,
               findings);

  Node& inherited = experiment.inherited;
  inherited = merged(read_preset(module, "model", "models", file, findings),
                     read_preset(module, "config", "modules", file, findings));
  for (Node& entry : inherited.children) {
    Findings of_a_replaced_value;
    expand_and_retype(entry, written.has(entry.key) ? of_a_replaced_value : findings);
  }
  assign_keys(written, "");
  assign_keys(inherited, "");
  return experiment;
}

}  // namespace lockstep::primus
