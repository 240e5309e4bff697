#include "data/settings_check.h"

#include <algorithm>
#include <cmath>

namespace lockstep::data {
namespace {

bool is_corpus(const Input& input) { return input.kind == InputKind::corpus; }
bool has_weight(const DataSource& source) { return source.weight.has_value(); }

class SettingsCheck {
 public:
  SettingsCheck(const Recipe& recipe, Findings& findings)
      : recipe_(recipe), data_(recipe.data), megatron_(recipe.data.megatron), findings_(findings) {}

  void weights() {
    const auto is_positive = [](const DataSource& source) {
      return source.weight > 0 && std::isfinite(source.weight.value_or(0));
    };
    if (std::ranges::any_of(data_.train, has_weight) &&
        !std::ranges::all_of(data_.train, is_positive)) {
      findings_.error("bad-weights", recipe_.origin("data.train"),
                      "give every source a weight above 0, or none of them a weight");
    }
    if (data_.eval.sources.size() > 1 && std::ranges::any_of(data_.eval.sources, has_weight)) {
      no_effect("data.eval", "the weights have no effect: evaluation scores each sample once");
    }
  }

  void without_columns() {
    const std::string why = "has no effect: no source is a JSON Lines or Parquet file";
    if (!data_.columns.empty()) no_effect("data.columns", why);
    if (data_.chat_template) no_effect("data.chat_template", why);
  }

  void without_training_corpus() {
    const std::string why = "has no effect: no training source is a .bin/.idx prefix";
    without_megatron_order(why);
    if (!megatron_.split.empty()) no_effect("data.megatron.split", why);
  }

  void with_training_corpus() {
    if (!data_.shuffle) without_megatron_order("has no effect: data.shuffle is false");
    if (!data_.pack) {
      no_effect("data.pack", "has no effect on a .bin/.idx prefix, whose samples fill their rows");
    }
    const bool splits_off_eval = megatron_.has_eval_share();
    const bool has_eval = data_.eval.is_given();
    if (splits_off_eval && has_eval) {
      no_effect("data.megatron.split", "its second share is not evaluated: data.eval is set");
    }
    if (!splits_off_eval && !has_eval && megatron_.eval_samples > 0) {
      no_effect("data.megatron.eval_samples", "has no effect: nothing is set aside for evaluation");
    }
  }

  void end_of_document(int64_t vocabulary) {
    const Origin origin = recipe_.origin("data.megatron.eod");
    const std::string_view users = "mask_eod_loss, reset_positions and reset_attention";
    if (!megatron_.mask_eod_loss && !megatron_.reset_positions && !megatron_.reset_attention) {
      if (megatron_.eod) {
        no_effect("data.megatron.eod", fmt::format("has no effect: {} are all false", users));
      }
    } else if (!megatron_.eod) {
      findings_.error("missing-eod", origin,
                      fmt::format("{} need the id that ends a document; set it", users));
    } else if (*megatron_.eod < 0 || *megatron_.eod >= vocabulary) {
      findings_.error(
          "eod-outside-vocabulary", origin,
          fmt::format("{} is outside the model's vocabulary of {}, so no document would "
                      "ever end; set the id that the corpus uses",
                      *megatron_.eod, vocabulary));
    }
  }

 private:
  void without_megatron_order(const std::string& why) {
    if (megatron_.seed) no_effect("data.megatron.seed", why);
    if (megatron_.samples) no_effect("data.megatron.samples", why);
  }

  void no_effect(std::string_view key, std::string message) {
    findings_.note("no-effect", recipe_.origin(key), std::move(message));
  }

  const Recipe& recipe_;
  const DataSettings& data_;
  const MegatronSettings& megatron_;
  Findings& findings_;
};

}  // namespace

void check_data_settings(const Recipe& recipe, std::span<const Input> train,
                         std::span<const Input> eval, int64_t vocabulary, Findings& findings) {
  const auto any_input = [&](const auto& test) {
    return std::ranges::any_of(train, test) || std::ranges::any_of(eval, test);
  };
  SettingsCheck check(recipe, findings);
  check.weights();
  if (!any_input(&Input::has_columns)) check.without_columns();
  // Loading a recipe has already noted the Megatron settings of one that has no corpus.
  if (!any_input(is_corpus)) return;
  check.end_of_document(vocabulary);
  if (std::ranges::any_of(train, is_corpus)) {
    check.with_training_corpus();
  } else {
    check.without_training_corpus();
  }
}

}  // namespace lockstep::data
