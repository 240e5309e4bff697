#include "recipe/resolved.h"

#include "recipe/compounds.h"
#include "recipe/schema.h"
#include "recipe/yaml_writer.h"

namespace lockstep {
namespace {

constexpr std::string_view kIntroduction = R"(# Recipe reference

A native recipe is a YAML file of the keys below. This page is generated from the schema that reads
them: `LOCKSTEP_UPDATE_DOCS=1 build/tests/recipe_test` rewrites it.

| Write | Meaning |
|---|---|
| `extends: base.yaml` | Starts from that recipe, found relative to this file. Maps merge, and other values replace. All other relative paths start at the working folder. |
| `${NAME}`, `${NAME:default}` | An environment variable. One that is unset and has no default is an error, and so is an empty one as a whole value. `$${` is a literal `${`. Inside `[…]` or `{…}` put the reference in quotes; it can still give a number. |
| `~/data` | Starts in the home folder. |
| `train.steps=50` after the recipe | An override. Its value is YAML: a list replaces, and a map sets each of its keys. |
| `null` | Clears a key or a section, back to its default. |
| `1e-4`, `1.e-6`, `8_000` | Numbers. Quoted text is never a number. |

Anchors, aliases and merge keys work; a top-level key that starts with `x-` only holds anchors.
Of duplicate keys the last wins, with a warning. One file may
not set both `train.steps` and `train.epochs`, but a later file or an override of one supersedes the
other; likewise `schedule.warmup_steps` and `schedule.warmup_ratio`, and `eval.every` and
`eval.every_samples`. A key that is changed from its default and has no effect is reported.
)";

std::string section_of(const std::string& key) {
  const size_t dot = key.rfind('.');
  return dot == std::string::npos ? "Top level" : key.substr(0, dot);
}

std::string reference_row(const Setting& setting) {
  const std::string condition =
      setting.condition ? fmt::format(" No effect unless {}.", setting.condition->text) : "";
  return fmt::format("| `{}` | `{}` | {} | {}{} |\n", setting.key, yaml_line(setting.write()),
                     setting.type, setting.doc, condition);
}

}  // namespace

Json to_json(const Recipe& recipe) {
  Recipe copy = recipe;
  Node tree;
  for (const Setting& setting : schema_of(copy))
    tree.put(setting.key, from_json(setting.write(), {}));
  for (const auto [usual, replacement] : kRivals) {
    if (tree.find_value(replacement) != nullptr) tree.put(usual, {});
  }
  return to_json(tree);
}

std::string to_yaml(const Recipe& recipe) { return yaml_document(to_json(recipe)); }

std::string reference_page() {
  Recipe defaults{.output = "runs/NAME"};
  std::string page(kIntroduction);
  std::string section;
  for (const Setting& setting : schema_of(defaults)) {
    if (section != section_of(setting.key)) {
      section = section_of(setting.key);
      page += fmt::format("\n## {}\n\n| Key | Default | Value | Meaning |\n|---|---|---|---|\n",
                          section);
    }
    page += reference_row(setting);
  }
  return page;
}

std::string_view name_of(Module module) { return module_names().at(static_cast<size_t>(module)); }

}  // namespace lockstep
