#include "launch/campaign_folder.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "base/json_text.h"
#include "engine/output.h"
#include "mlperf/submission.h"
#include "recipe/resolved.h"

namespace lockstep {
namespace {

constexpr int kCampaignVersion = 1;
constexpr std::string_view kCampaignFile = "campaign.json";

Descriptor claim_campaign_folder(const Recipe& recipe) {
  std::filesystem::create_directories(recipe.output);
  Findings findings;
  Descriptor claim = claim_output(recipe, findings);
  for (const Finding& finding : findings.all()) fmt::print(stderr, "{}\n", to_string(finding));
  return claim;
}

/// From the listings alone, since only a timed run may read the data.
uintmax_t bytes_of_shards(const std::vector<DataSource>& sources) {
  uintmax_t bytes = 0;
  for (const DataSource& source : sources) {
    std::error_code reported_by_the_run;
    for (const auto& entry :
         std::filesystem::recursive_directory_iterator(source.path, reported_by_the_run)) {
      if (entry.path().extension() == ".tar") bytes += entry.file_size();
    }
  }
  return bytes;
}

/// What all runs share. The folder itself may move between them.
Json shared_settings(const Recipe& recipe, int ranks) {
  Json settings = to_json(recipe);
  settings.erase("output");
  settings["mlperf"].erase("log");
  settings["ranks"] = ranks;
  settings["bytes_of_data"] =
      bytes_of_shards(recipe.data.train) + bytes_of_shards(recipe.data.eval.sources);
  return settings;
}

/// "train.steps was 10, and is 20" for each of `before` that has changed.
std::vector<std::string> changed_settings(const Json& before, const Json& now) {
  const Json flat_before = before.flatten();
  const Json flat_now = now.flatten();
  Json keys = flat_before;
  for (const auto& [pointer, value] : flat_now.items()) {
    // A setting that a later Lockstep added is no change, but an item added to a list is.
    if (pointer.starts_with("/model/") || pointer.starts_with("/data/")) keys[pointer] = value;
  }
  std::vector<std::string> changes;
  for (const auto& [pointer, unused] : keys.items()) {
    const Json was = flat_before.value(pointer, Json());
    const Json is = flat_now.value(pointer, Json());
    std::string key = pointer.substr(1);
    std::ranges::replace(key, '/', '.');
    if (was != is)
      changes.push_back(fmt::format("{} was {}, and is {}", key, was.dump(), is.dump()));
  }
  return changes;
}

}  // namespace

CampaignFolder::CampaignFolder(const Recipe& recipe, int ranks)
    : path_(recipe.output),
      claim_(claim_campaign_folder(recipe)),
      record_{{"version", kCampaignVersion},
              {"running", nullptr},
              {"settings", shared_settings(recipe, ranks)}} {
  if (exists(path_ / kCampaignFile)) {
    adopt_earlier_record();
  } else if (!mlperf::result_files(path_).empty()) {
    throw Error("{} holds results that no campaign made there; choose another output",
                path_.string());
  }
}

void CampaignFolder::adopt_earlier_record() {
  const Path file = path_ / kCampaignFile;
  const Json earlier = to_json(read_json_file(file));
  if (!earlier.contains("settings") || !earlier["settings"].is_object() ||
      earlier.value("version", Json()) != kCampaignVersion) {
    throw InputError("{} is no campaign of version {}; choose another output", file.string(),
                     kCampaignVersion);
  }
  record_["running"] = earlier.value("running", Json());
  const std::vector<std::string> changes =
      changed_settings(earlier["settings"], record_["settings"]);
  bool has_results = false;
  for (int64_t run = 0; run < mlperf::kRunsInASubmission; ++run) has_results |= is_finished(run);
  if (changes.empty() || !has_results) return;
  throw Error(
      "the runs in {} were made with other settings: {}; restore them, or choose another output",
      path_.string(), fmt::join(changes, "; "));
}

Path CampaignFolder::log_of(int64_t run) const { return path_ / fmt::format("result_{}.txt", run); }

Path CampaignFolder::output_of(int64_t run) const { return path_ / fmt::format("run_{}", run); }

bool CampaignFolder::is_finished(int64_t run) const {
  if (!exists(log_of(run))) return false;
  const mlperf::RunResult result = mlperf::result_of(mlperf::read_log(log_of(run)));
  // A run that a signal ended may have logged itself as aborted.
  return result.has_succeeded || (result.has_stopped && record_["running"] != run);
}

void CampaignFolder::begin(int64_t run) {
  if (exists(log_of(run)) || exists(output_of(run))) {
    Path aside;
    for (int attempt = 1; aside.empty() || exists(aside); ++attempt) {
      aside = path_ / "interrupted" / fmt::format("run_{}_attempt_{}", run, attempt);
    }
    std::filesystem::create_directories(aside);
    for (const Path& left : {log_of(run), output_of(run)}) {
      if (exists(left)) std::filesystem::rename(left, aside / left.filename());
    }
    fmt::print(stderr, "run {} did not finish, and starts over; what it left is in {}\n", run,
               aside.string());
  }
  record_["running"] = run;
  save();
}

void CampaignFolder::end() {
  record_["running"] = nullptr;
  save();
}

void CampaignFolder::save() const {
  write_atomically(path_ / kCampaignFile, json_text(record_, 2) + "\n");
}

}  // namespace lockstep
