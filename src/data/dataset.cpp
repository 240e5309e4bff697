#include "data/dataset.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "data/preparation.h"
#include "data/settings_check.h"
#include "data/source.h"
#include "recipe/sources.h"

namespace lockstep::data {
namespace {

/// Megatron asks each corpus of a blend for this much more than its share.
constexpr double kBlendMargin = 1.005;

/// Runs `action`, and says of an InputError which setting led to it.
template <typename Action>
auto blaming(const Recipe& recipe, std::string_view key, const Action& action) {
  try {
    return action();
  } catch (const InputError& error) {
    throw DataError(recipe.origin(key), error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    throw DataError(recipe.origin(key), error.what());
  }
}

std::vector<Input> find_inputs(const Recipe& recipe, std::string_view key,
                               const std::vector<DataSource>& sources) {
  std::vector<Input> inputs;
  inputs.reserve(sources.size());
  for (const DataSource& source : sources) {
    inputs.push_back(blaming(recipe, key, [&] { return find_input(source.path); }));
  }
  return inputs;
}

/// How the training sources are combined.
struct Mix {
  std::vector<double> weights;     ///< Normalised. Empty when none were given.
  std::optional<int64_t> samples;  ///< `data.megatron.samples`, if it has an effect.

  /// How many samples Megatron asks of one source.
  std::optional<int64_t> asked_of(size_t source, size_t sources) const {
    if (!samples || weights.empty()) return sources == 1 ? samples : std::nullopt;
    const double share = static_cast<double>(*samples) * weights[source];
    return static_cast<int64_t>(std::ceil(share * kBlendMargin));
  }

  int64_t asked_of_all(size_t sources) const {
    int64_t total = 0;
    for (size_t source = 0; source < sources; ++source) {
      total += asked_of(source, sources).value_or(0);
    }
    return total;
  }
};

int64_t count_corpora(const std::vector<Input>& inputs) {
  return std::ranges::count(inputs, InputKind::corpus, &Input::kind);
}

Mix mix_of(const DataSettings& data, int64_t corpora) {
  Mix mix;
  for (const DataSource& source : data.train) {
    if (source.weight) mix.weights.push_back(*source.weight);
  }
  mix.weights = normalised(mix.weights);
  if (data.shuffle && corpora > 0 && data.megatron.samples > 0) {
    mix.samples = data.megatron.samples;
  }
  return mix;
}

std::vector<SourceRequest> requests_for(const std::vector<Input>& inputs, Use use, const Mix& mix,
                                        std::optional<int64_t> eval_samples) {
  std::vector<SourceRequest> requests;
  int64_t corpora_left = count_corpora(inputs);
  for (const Input& input : inputs) {
    SourceRequest request{.input = input, .use = use};
    if (use == Use::train) request.samples = mix.asked_of(requests.size(), inputs.size());
    if (eval_samples && input.kind == InputKind::corpus) {
      const int64_t share = *eval_samples / corpora_left--;
      request.eval_samples = share;
      *eval_samples -= share;
    }
    requests.push_back(std::move(request));
  }
  return requests;
}

SharedRows training_rows(std::vector<SharedRows> sources, const Mix& mix,
                         const DataSettings& data) {
  if (sources.empty()) return nullptr;
  if (mix.samples && !mix.weights.empty()) {
    const int64_t length = mix.asked_of_all(sources.size());
    return blended(std::move(sources), mix.weights, length);
  }
  if (sources.size() == 1) return sources.front();
  if (!mix.weights.empty()) return blended(std::move(sources), mix.weights, std::nullopt);
  if (!data.shuffle) return concatenated(std::move(sources));
  if (!mix.samples) return interleaved(std::move(sources));
  const std::vector<double> sizes = sizes_of(sources);
  const auto total = static_cast<int64_t>(std::accumulate(sizes.begin(), sizes.end(), 0.0));
  return blended(std::move(sources), sizes, std::min(*mix.samples, total));
}

/// The sources of the training or the evaluation rows, and their reports.
struct Parts {
  std::vector<SharedRows> rows;
  Json report = Json::array();

  void add(const Input& input, const Part& part) {
    if (!part.rows) return;
    rows.push_back(part.rows);
    Json entry = {{"path", input.path.string()},
                  {"rows", part.rows->size()},
                  {"dropped", 0},
                  {"truncated", 0}};
    entry.update(part.report);
    report.push_back(std::move(entry));
  }
};

void check_settings(const Recipe& recipe, const std::vector<Input>& train,
                    const std::vector<Input>& eval, int64_t vocabulary, Findings& findings) {
  Findings ours;
  check_data_settings(recipe, train, eval, vocabulary, ours);
  ours.throw_if_errors<InputError>();
  findings.add_all(ours);
}

void check_columns_were_read(const std::vector<SourceRequest>& requests,
                             const SourceContext& context) {
  if (std::ranges::none_of(requests, &Input::has_columns, &SourceRequest::input)) return;
  blaming(context.recipe, "data.columns", [&] {
    const auto complaint = unread_columns(context.recipe.data.columns, context.mapped_columns_read);
    if (complaint) throw InputError("{}", *complaint);
  });
}

Dataset open_sources(const Recipe& recipe, const DataNeeds& needs, Findings& findings) {
  const DataSettings& data = recipe.data;
  const std::vector<Input> train_inputs = find_inputs(recipe, "data.train", data.train);
  const std::vector<Input> eval_inputs = find_inputs(recipe, "data.eval", data.eval.sources);
  check_settings(recipe, train_inputs, eval_inputs, needs.vocabulary, findings);
  Tokenizer tokenizer = blaming(recipe, "data.tokenizer",
                                [&] { return Tokenizer(data.tokenizer, needs.model_folder); });
  if (data.chat_template) {
    blaming(recipe, "data.chat_template",
            [&] { tokenizer.use_chat_template(*data.chat_template); });
  }

  const Mix mix = mix_of(data, count_corpora(train_inputs));
  // A count of 0 turns off only the evaluation that `split` would give.
  std::optional<int64_t> eval_samples = data.megatron.eval_samples;
  if (eval_samples == 0 && (data.eval.fraction || !eval_inputs.empty())) eval_samples.reset();
  std::vector<SourceRequest> requests = requests_for(train_inputs, Use::train, mix, eval_samples);
  std::ranges::move(requests_for(eval_inputs, Use::eval, mix, eval_samples),
                    std::back_inserter(requests));

  SourceContext context{recipe, needs.vocabulary, tokenizer, findings};
  Parts train;
  Parts eval;
  for (const SourceRequest& request : requests) {
    const auto open = request.input.kind == InputKind::corpus ? open_corpus : open_documents;
    const Source source = blaming(recipe, request.key(), [&] { return open(request, context); });
    train.add(request.input, source.train);
    eval.add(request.input, source.eval);
  }
  check_columns_were_read(requests, context);
  return {.train = training_rows(train.rows, mix, data),
          .eval = eval.rows.empty() ? nullptr : concatenated(eval.rows),
          .tokenizer_folder = data.tokenizer ? tokenizer.folder() : std::nullopt,
          .report = {{"train", train.report}, {"eval", eval.report}}};
}

}  // namespace
}  // namespace lockstep::data

namespace lockstep {

DataError::DataError(Origin setting, std::string fault)
    : InputError("{}{}{}: {}", to_string(setting.place), setting.place.file.empty() ? "" : ": ",
                 setting.key, fault),
      origin(std::move(setting)),
      cause(std::move(fault)) {}

Dataset open_dataset(const Recipe& recipe, const DataNeeds& needs, Findings& findings) {
  return data::open_sources(recipe, needs, findings);
}

std::optional<int64_t> rows_fixed_by(const Recipe& recipe) {
  const DataSettings& settings = recipe.data;
  const data::Mix mix =
      data::mix_of(settings, std::ranges::count_if(settings.train, is_megatron_corpus));
  if (!mix.samples || mix.weights.size() != settings.train.size()) return std::nullopt;
  return mix.asked_of_all(settings.train.size());
}

}  // namespace lockstep
