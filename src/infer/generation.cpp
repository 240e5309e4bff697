#include "infer/generation.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/checksum.h"
#include "base/error.h"
#include "base/text.h"
#include "infer/dflash_drafter.h"
#include "weights/digest.h"

namespace lockstep {
namespace {

Origin flag_origin(std::string flag) { return {std::move(flag), {"command line"}}; }

std::unique_ptr<FrozenModel> plan_for_decoding(const GenerationRequest& request, int ranks,
                                               Findings& findings) {
  Recipe recipe{.precision = request.precision, .model = {.from = request.model}};
  recipe.serve.tensor = ranks;
  recipe.origins["model.from"] = flag_origin("MODEL");
  recipe.origins["serve.tensor"] = flag_origin("--ranks");
  std::unique_ptr<FrozenModel> model = plan_frozen_model(recipe, ranks, findings);
  if (!model) findings.throw_if_errors<InputError>();
  findings.throw_if_errors<Error>();
  if (model->source.kind == ModelSource::Kind::fresh) {
    findings.warning("fresh-weights", flag_origin("MODEL"),
                     "is a config, so the weights are random; name a folder that has weights");
  }
  return model;
}

/// The same file from any working folder. A Hub name stays as it is.
std::string lasting_name(const std::string& name) {
  return std::filesystem::exists(name) ? std::filesystem::canonical(name).string() : name;
}

}  // namespace

double GenerationReport::tokens_per_second() const {
  return seconds > 0 ? static_cast<double>(new_tokens) / seconds : 0;
}

Json to_json(const GenerationReport& report) {
  const DecodeTotals& totals = report.totals;
  Json json = report.ids ? Json{{"ids", *report.ids}} : Json{{"answers", totals.answers}};
  if (report.text) json["text"] = *report.text;
  json.update({{"tokens", totals.tokens},
               {"cut_off", totals.cut_off},
               {"target_passes", totals.target_passes},
               {"acceptance_length", totals.acceptance_length()},
               {"seconds", report.seconds},
               {"tokens_per_second", report.tokens_per_second()}});
  return json;
}

Path lock_file_of(const Path& output) {
  const std::string name = weakly_canonical(absolute(output)).string();
  return cache_folder() / "locks" / as_hex(checksum(name));
}

Generation::Generation(GenerationRequest request, int ranks, Findings& findings)
    : request_(std::move(request)),
      model_(plan_for_decoding(request_, ranks, findings)),
      options_{.max_tokens = request_.max_tokens, .batch = request_.batch},
      tokenizer_(request_.tokenizer, model_->source.companions) {
  if (!request_.ignores_stop_tokens) options_.stop_tokens = read_stop_tokens(*model_, findings);
  findings.throw_if_errors<InputError>();
  if (request_.draft) {
    const StoredDraft draft = locate_draft(*request_.draft, model_->config());
    findings.add_all(draft.findings);
    proposals_of_a_pass(*request_.draft, draft.config.block_size, request_.draft_tokens);
  }
  if (request_.chat_template) tokenizer_.use_chat_template(*request_.chat_template);
  if (request_.chat_template && !request_.ids.empty()) {
    findings.note("no-effect", flag_origin("--chat-template"), "has no effect on --ids");
  }
  prompts_ = encode_prompts();
  warn_of_length(findings);
  if (request_.output) answers_.emplace(*request_.output, settings(), prompts_);
}

std::vector<Prompt> Generation::encode_prompts() {
  if (!request_.text && request_.ids.empty()) {
    return read_prompts(request_.file, tokenizer_, request_.style, model_->config());
  }
  const TokenIds ids =
      request_.text ? tokenizer_.encode_prompt(data::TextPart{*request_.text}, request_.style)
                    : request_.ids;
  check_token_ids(ids, model_->config());
  return {{.ids = ids}};
}

void Generation::warn_of_length(Findings& findings) const {
  int64_t longest = 0;
  for (const Prompt& prompt : prompts_) longest = std::max(longest, std::ssize(prompt.ids));
  const int64_t positions = model_->config().max_positions;
  if (longest + options_.max_tokens <= positions) return;
  findings.warning("past-max-positions", flag_origin("--max-tokens"),
                   fmt::format("a prompt of {} tokens and {} more would pass the model's {} "
                               "positions, where its text may be poor",
                               longest, options_.max_tokens, positions));
}

Json Generation::settings() const {
  // A run's folder stands for its newest step, whose name is as good as a digest.
  const ModelSource& source = model_->source;
  std::string weights = digest_of(source, model_->plan.model, model_->names);
  if (weights.empty() && source.weights) weights = weakly_canonical(*source.weights).filename();
  return {{"model", lasting_name(request_.model)},
          {"weights", weights},
          {"precision", request_.precision == Precision::bf16 ? "bf16" : "fp32"},
          {"max_tokens", options_.max_tokens},
          {"stop_tokens", options_.stop_tokens},
          {"draft", request_.draft ? Json(lasting_name(*request_.draft)) : Json()},
          {"draft_tokens", request_.draft_tokens ? Json(*request_.draft_tokens) : Json()}};
}

// Prompts that came as ids need no Python, unless a tokenizer was named.
std::optional<std::string> Generation::text_of(const Answer& answer) {
  if (!request_.tokenizer && !tokenizer_.is_running()) return std::nullopt;
  return tokenizer_.decode(std::span(answer.ids).first(answer.ids.size() - answer.has_stopped));
}

GenerationReport Generation::run(World& world, const Say& say) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::seconds kBetweenMessages(10);
  Runner runner(*model_, world);
  std::optional<DflashDrafter> drafter;
  if (request_.draft) drafter.emplace(runner, *request_.draft, request_.draft_tokens);
  GenerationReport report{.totals = answers_ ? answers_->earlier() : DecodeTotals{}};
  if (report.totals.answers > 0) {
    say(fmt::format("{} already has {}", *request_.output,
                    counted(report.totals.answers, "answer")));
  }
  runner.groups().barrier("start of decoding");

  const bool is_first = world.rank() == 0;
  const Clock::time_point start = Clock::now();
  Clock::time_point last_message = start;
  Answer last;
  const AnswerSink sink = [&](const Prompt& prompt, const Answer& answer) {
    if (answers_ && is_first) answers_->append(prompt, answer, text_of(answer));
    last = answer;
    report.totals.add(answer);
    report.new_tokens += std::ssize(answer.ids);
    if (Clock::now() - last_message < kBetweenMessages || prompts_.size() == 1) return;
    last_message = Clock::now();
    say(fmt::format("answered {} of {}", report.totals.answers, prompts_.size()));
  };
  decode(runner, drafter ? &*drafter : nullptr, answers_ ? answers_->unanswered() : prompts_,
         options_, sink);
  report.seconds = std::chrono::duration<double>(Clock::now() - start).count();

  if (answers_ && is_first) answers_->finish();
  if (request_.file.path.empty()) {
    report.ids = last.ids;
    if (is_first) report.text = text_of(last);
  }
  return report;
}

}  // namespace lockstep
