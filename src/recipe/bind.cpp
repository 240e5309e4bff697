#include "recipe/bind.h"

#include <algorithm>

#include "recipe/schema.h"
#include "recipe/values.h"

namespace lockstep {
namespace {

class Binder {
 public:
  Binder(Recipe& recipe, Findings& findings)
      : recipe_(recipe), findings_(findings), schema_(schema_of(recipe)) {}

  void bind_section(const Node& section, const std::string& section_key) {
    const std::vector<std::string> names = names_in(section_key, keys_);
    for (const Node& entry : section.children) {
      try {
        if (std::ranges::find(names, entry.key) == names.end()) refuse_key(entry, names);
        if (entry.kind != Node::Kind::null) bind_entry(entry, join_keys(section_key, entry.key));
      } catch (const BadValue& bad) {
        findings_.add(bad.finding());
      }
    }
  }

 private:
  void bind_entry(const Node& entry, const std::string& key) {
    const auto setting = std::ranges::find(schema_, key, &Setting::key);
    if (setting != schema_.end()) {
      setting->read(entry);
      recipe_.origins[key] = entry.origin;
      for (const Node& part : entry.children) {
        if (!part.key.empty()) recipe_.origins[join_keys(key, part.key)] = part.origin;
      }
    } else if (entry.kind == Node::Kind::map) {
      bind_section(entry, key);
    } else {
      refuse_type(entry,
                  fmt::format("a map of settings, such as {}.{}", key, names_in(key, keys_).at(0)));
    }
  }

  [[noreturn]] void refuse_key(const Node& entry, const std::vector<std::string>& names) const {
    throw BadValue("unknown-key", entry, explain_unknown(entry.key, names));
  }

  std::string explain_unknown(const std::string& name,
                              const std::vector<std::string>& names) const {
    if (name.find('.') != std::string::npos) {
      return "is not a known key: dots are for the command line, and a file nests its keys";
    }
    const auto elsewhere = std::ranges::find_if(
        schema_, [&](const Setting& setting) { return setting.key.ends_with("." + name); });
    if (elsewhere != schema_.end()) {
      return fmt::format("is not a known key; did you mean '{}'?", elsewhere->key);
    }
    return unknown_key_message(name, names);
  }

  Recipe& recipe_;
  Findings& findings_;
  std::vector<Setting> schema_;
  std::vector<std::string> keys_ = native_keys();
};

void check_rivals(const Recipe& recipe, Findings& findings) {
  for (const auto [usual, replacement] : kRivals) {
    if (!recipe.is_set(usual) || !recipe.is_set(replacement)) continue;
    const Origin other = recipe.origin(usual);
    findings.error("contradiction", recipe.origin(replacement),
                   fmt::format("replaces {}, which is set too ({}); keep one of them", other.key,
                               to_string(other.place)));
  }
}

void check_contradictions(const Recipe& recipe, Findings& findings) {
  const TrainSettings& train = recipe.train;
  if (train.batch_ramp && train.batch_ramp->start > train.global_batch) {
    findings.error(
        "contradiction", recipe.origin("train.batch_ramp"),
        fmt::format("starts at {}, above the global batch of {} to which it grows; lower "
                    "it, or clear it with train.batch_ramp=null",
                    train.batch_ramp->start, train.global_batch));
  }
  const ProfileSettings& profile = recipe.profile;
  if (profile.enabled && profile.first_step > profile.last_step) {
    findings.error(
        "contradiction", recipe.origin("profile.first_step"),
        fmt::format("step {} comes after the last step to profile, {}; raise {}",
                    profile.first_step, profile.last_step, recipe.origin("profile.last_step").key));
  }
}

void report_idle_settings(Recipe& recipe, Findings& findings) {
  Recipe untouched;
  const std::vector<Setting> defaults = schema_of(untouched);
  const std::vector<Setting> settings = schema_of(recipe);
  for (size_t index = 0; index < settings.size(); ++index) {
    const auto& condition = settings[index].condition;
    if (!condition || condition->holds || settings[index].write() == defaults[index].write()) {
      continue;
    }
    const Origin origin = recipe.origin(settings[index].key);
    if (origin.place == Place{recipe.file}) continue;  // A dialect's default, which nobody wrote.
    findings.add({condition->severity, "no-effect", origin,
                  fmt::format("has no effect unless {}", condition->text)});
  }
}

}  // namespace

Recipe bind_recipe(const Node& tree, const std::string& file, Findings& findings) {
  Recipe recipe;
  recipe.file = file;
  recipe.output = Path("runs") / Path(file).stem();
  recipe.model.config = from_json(Json::object(), recipe.origin("model.config"));
  recipe.draft.export_rope_scaling =
      from_json(Json::object(), recipe.origin("draft.export_rope_scaling"));
  Binder(recipe, findings).bind_section(tree, "");
  check_rivals(recipe, findings);
  check_contradictions(recipe, findings);
  report_idle_settings(recipe, findings);
  return recipe;
}

}  // namespace lockstep
