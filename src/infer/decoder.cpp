#include "infer/decoder.h"

#include <ATen/ATen.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

namespace lockstep {
namespace {

/// Once a pass has so many tokens of prompts, further prompts wait for the next.
constexpr int64_t kPromptTokensAPass = 2048;

/// The sequences in flight.
class Decoding {
 public:
  Decoding(Runner& runner, Drafter* drafter, std::span<const Prompt> prompts,
           const DecodeOptions& options)
      : runner_(runner),
        drafter_(drafter),
        options_(options),
        capture_layers_(drafter != nullptr ? drafter->capture_layers()
                                           : std::vector{runner.model().plan.model.layers}),
        waiting_(prompts),
        sequences_(std::min(options.batch, std::ssize(prompts))),
        cache_(std::ssize(sequences_)) {}

  /// Runs one pass of the target. False if nothing was left to do.
  bool advance(const AnswerSink& sink) {
    std::vector<Continuation> pass = continue_answers();
    admit_prompts(pass);
    if (pass.empty()) return false;
    const at::Tensor states = runner_.extend(cache_, pass, capture_layers_);
    const TokenIds choices = choose(states.select(1, -1), pass);

    std::span<const int64_t> rest(choices);
    int64_t first_token = 0;
    for (const Continuation& run : pass) {
      const int64_t scored = scored_tokens(run);
      const int64_t accepted = accept(run, rest.first(scored));
      Sequence& sequence = sequences_[run.slot];
      if (has_ended(sequence.answer)) {
        sink(*sequence.prompt, sequence.answer);
        sequence = {};
      } else if (drafter_ != nullptr) {
        const at::Tensor taps = states.narrow(0, first_token, accepted).slice(1, 0, -1);
        drafter_->extend(run.slot, taps.flatten(1));
      }
      rest = rest.subspan(scored);
      first_token += std::ssize(run.ids);
    }
    return true;
  }

 private:
  struct Sequence {
    const Prompt* prompt = nullptr;  ///< Null in a free slot.
    Answer answer;
  };

  bool has_ended(const Answer& answer) const {
    return answer.has_stopped || std::ssize(answer.ids) >= options_.max_tokens;
  }

  /// Each answer's newest token, and as many proposals as could still be used.
  std::vector<Continuation> continue_answers() const {
    std::vector<Drafter::Anchor> anchors;
    for (int64_t slot = 0; slot < cache_.slots(); ++slot) {
      const Sequence& sequence = sequences_[slot];
      if (sequence.prompt != nullptr) anchors.push_back({slot, sequence.answer.ids.back()});
    }
    std::vector<TokenIds> proposals(anchors.size());
    if (drafter_ != nullptr && !anchors.empty()) proposals = drafter_->propose(anchors);
    std::vector<Continuation> pass;
    for (size_t index = 0; index < anchors.size(); ++index) {
      const auto [slot, token] = anchors[index];
      TokenIds& ids = proposals[index];
      ids.insert(ids.begin(), token);
      const int64_t room = options_.max_tokens - std::ssize(sequences_[slot].answer.ids);
      ids.resize(std::min(std::ssize(ids), room));
      pass.push_back({slot, std::move(ids)});
    }
    return pass;
  }

  void admit_prompts(std::vector<Continuation>& pass) {
    int64_t tokens = 0;
    for (int64_t slot = 0; slot < cache_.slots(); ++slot) {
      if (waiting_.empty() || tokens >= kPromptTokensAPass) return;
      if (sequences_[slot].prompt != nullptr) continue;
      const Prompt& prompt = waiting_.front();
      waiting_ = waiting_.subspan(1);
      sequences_[slot].prompt = &prompt;
      cache_.roll_back(slot, 0);
      if (drafter_ != nullptr) drafter_->reset(slot);
      pass.push_back({slot, prompt.ids});
      tokens += std::ssize(prompt.ids);
    }
  }

  /// How many of a run's last tokens need the head: of a prompt, only one.
  int64_t scored_tokens(const Continuation& run) const {
    return sequences_[run.slot].answer.ids.empty() ? 1 : std::ssize(run.ids);
  }

  TokenIds choose(const at::Tensor& normed, const std::vector<Continuation>& pass) const {
    std::vector<int64_t> rows;
    int64_t end = 0;
    for (const Continuation& run : pass) {
      end += std::ssize(run.ids);
      for (int64_t row = end - scored_tokens(run); row < end; ++row) rows.push_back(row);
    }
    return runner_.best_tokens(normed.index_select(0, at::tensor(rows).to(normed.device())));
  }

  /// Adds the target's choices up to the first that was not proposed, and takes the other
  /// proposals out of the cache. Returns how many of the run's tokens stay.
  int64_t accept(const Continuation& run, std::span<const int64_t> choices) {
    Answer& answer = sequences_[run.slot].answer;
    ++answer.target_passes;
    const int64_t count = std::ssize(run.ids);
    int64_t accepted = count - std::ssize(choices);
    for (const int64_t choice : choices) {
      ++accepted;
      answer.ids.push_back(choice);
      answer.has_stopped = options_.stop_tokens.contains(choice);
      if (has_ended(answer) || accepted == count || run.ids[accepted] != choice) break;
    }
    cache_.roll_back(run.slot, cache_.length(run.slot) - (count - accepted));
    return accepted;
  }

  Runner& runner_;
  Drafter* drafter_;
  const DecodeOptions& options_;
  std::vector<int64_t> capture_layers_;
  std::span<const Prompt> waiting_;
  std::vector<Sequence> sequences_;  ///< By slot.
  KvCache cache_;
};

}  // namespace

void DecodeTotals::add(const Answer& answer) {
  ++answers;
  cut_off += answer.has_stopped ? 0 : 1;
  tokens += std::ssize(answer.ids);
  target_passes += answer.target_passes;
}

double DecodeTotals::acceptance_length() const {
  const int64_t rounds = target_passes - answers;
  return rounds > 0 ? static_cast<double>(tokens - answers) / static_cast<double>(rounds) : 1;
}

void decode(Runner& runner, Drafter* drafter, std::span<const Prompt> prompts,
            const DecodeOptions& options, const AnswerSink& sink) {
  const c10::InferenceMode inference;
  Decoding decoding(runner, drafter, prompts, options);
  while (decoding.advance(sink)) {
  }
}

}  // namespace lockstep
