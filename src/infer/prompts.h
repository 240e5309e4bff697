#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "data/tokenizer.h"
#include "infer/decoder.h"

namespace lockstep {

/// Some rows of a JSON Lines or Parquet file. A prompt is a string, a list of messages or of ids.
struct PromptFile {
  std::string path;
  /// Unset: the first that a row has of `prompt`, `messages`, `conversations` and `input_ids`.
  std::optional<std::string> column;
  int64_t skip = 0;
  std::optional<int64_t> limit;
};

/// Throws InputError, with the place of a row that the model cannot answer.
std::vector<Prompt> read_prompts(const PromptFile& file, data::Tokenizer& tokenizer,
                                 data::PromptStyle style, const ModelConfig& model);

/// The `eos_token_id` of generation_config.json, or without that file of the config. It notes the
/// settings there that greedy decoding leaves aside.
std::set<int64_t> read_stop_tokens(const FrozenModel& model, Findings& findings);

}  // namespace lockstep
