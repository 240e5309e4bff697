#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "infer/answer_file.h"
#include "infer/prompts.h"

namespace lockstep {

/// What `lockstep generate` is asked for. It has one of `text`, `ids` and `file`.
struct GenerationRequest {
  std::string model;
  Precision precision = Precision::fp32;
  std::optional<std::string> draft;
  std::optional<int64_t> draft_tokens;

  std::optional<std::string> text;
  TokenIds ids;
  PromptFile file;
  std::optional<std::string> tokenizer;
  std::optional<std::string> chat_template;
  data::PromptStyle style = data::PromptStyle::chat;

  int64_t max_tokens = 256;
  bool ignores_stop_tokens = false;
  int64_t batch = 16;
  std::optional<std::string> output;
};

struct GenerationReport {
  DecodeTotals totals;     ///< With the answers that the output already had.
  int64_t new_tokens = 0;  ///< Without them.
  double seconds = 0;      ///< Of the passes, those over the prompts included.
  // Of a single prompt.
  std::optional<TokenIds> ids;
  std::optional<std::string> text;

  double tokens_per_second() const;
};

Json to_json(const GenerationReport& report);

/// Whoever writes answers to `output` first takes this lock.
Path lock_file_of(const Path& output);

class Generation {
 public:
  using Say = std::function<void(std::string_view)>;

  /// Reads everything but the weights. Throws InputError, or Error if the model does not divide
  /// among the ranks.
  Generation(GenerationRequest request, int ranks, Findings& findings);

  const Recipe& recipe() const { return model_->recipe; }

  /// Every rank calls it once. The first writes the output, and only it is given the text.
  GenerationReport run(World& world, const Say& say);

 private:
  std::vector<Prompt> encode_prompts();
  void warn_of_length(Findings& findings) const;
  Json settings() const;
  std::optional<std::string> text_of(const Answer& answer);

  GenerationRequest request_;
  std::unique_ptr<FrozenModel> model_;
  DecodeOptions options_;
  data::Tokenizer tokenizer_;
  std::vector<Prompt> prompts_;
  std::optional<AnswerFile> answers_;
};

}  // namespace lockstep
