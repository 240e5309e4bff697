#include "dialects/jobs/path_map.h"

#include <algorithm>

#include "base/error.h"
#include "recipe/overrides.h"

namespace lockstep::jobs {
namespace {

std::string without_trailing_slashes(std::string path) {
  while (path.ends_with('/')) path.pop_back();
  return path;
}

}  // namespace

PathMap::PathMap(const std::vector<std::string>& rules) {
  for (const std::string& rule : rules) {
    const size_t equals = rule.find('=');
    if (equals == std::string::npos || equals == 0 || equals + 1 == rule.size()) {
      throw InputError("--map {}: give FROM=TO, as in --map /hf-local=/mnt/models", rule);
    }
    const std::string from = without_trailing_slashes(rule.substr(0, equals));
    if (std::ranges::count(rules_, from, &Rule::from) > 0) {
      throw InputError("--map {}: {} is mapped twice; keep one", rule, from);
    }
    rules_.push_back({from, without_trailing_slashes(rule.substr(equals + 1)), true});
  }
}

void PathMap::add_default(const std::string& from, const std::string& to) {
  if (std::ranges::count(rules_, from, &Rule::from) > 0) return;
  rules_.push_back({from, without_trailing_slashes(to)});
}

void PathMap::rewrite(std::string& path) {
  Rule* longest = nullptr;
  for (Rule& rule : rules_) {
    const bool applies = path == rule.from || path.starts_with(rule.from + "/");
    if (applies && (longest == nullptr || rule.from.size() > longest->from.size())) longest = &rule;
  }
  if (longest == nullptr) return;
  longest->awaits_use = false;
  path.replace(0, longest->from.size(), longest->to);
  if (path.empty()) path = "/";
}

std::string PathMap::rewritten(std::string path) {
  rewrite(path);
  return path;
}

void PathMap::rewrite(std::optional<std::string>& path) {
  if (path) rewrite(*path);
}

void PathMap::rewrite(Recipe& recipe) {
  recipe.output = rewritten(recipe.output);
  for (DataSource& source : recipe.data.train) rewrite(source.path);
  for (DataSource& source : recipe.data.eval.sources) rewrite(source.path);
  for (std::optional<std::string>* path :
       {&recipe.model.from, &recipe.data.tokenizer, &recipe.data.chat_template, &recipe.lora.from,
        &recipe.draft.from, &recipe.draft.dump, &recipe.stream.folder, &recipe.flux.empty_encodings,
        &recipe.mlperf.log, &recipe.checkpoint.resume_from, &recipe.profile.output}) {
    rewrite(*path);
  }
}

void PathMap::rewrite(JobTask& task) {
  if (task.recipe) rewrite(*task.recipe);
  for (std::string& input : task.text.inputs) rewrite(input);
  for (std::optional<std::string>* path :
       {&task.tokenizer, &task.text.output, &task.chat_template, &task.training.export_link,
        &task.generation.model, &task.generation.draft}) {
    rewrite(*path);
  }
}

void PathMap::report_unused(Findings& findings) const {
  for (const Rule& rule : rules_) {
    if (!rule.awaits_use) continue;
    findings.warning("no-effect", {"--map", {kCommandLine}},
                     fmt::format("has no effect: no path of the job begins with {}", rule.from));
  }
}

}  // namespace lockstep::jobs
