#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "infer/decoder.h"

namespace lockstep {

/// JSON Lines of answers, which `data.train` reads with the answers' tokens as targets. Each is
/// written as it ends, and a later run goes on from those that are there.
class AnswerFile {
 public:
  /// Reads the rows that are there, and writes nothing yet. `settings` is all that the answers
  /// depend on. Throws InputError for a file that is not of these prompts and settings.
  AnswerFile(Path path, Json settings, std::span<const Prompt> prompts);

  /// The prompts without an answer in the file, as it was found.
  const std::vector<Prompt>& unanswered() const { return unanswered_; }
  /// Over the other prompts.
  const DecodeTotals& earlier() const { return earlier_; }

  void append(const Prompt& prompt, const Answer& answer, const std::optional<std::string>& text);
  /// Puts the rows in the order of their prompts.
  void finish();

 private:
  void read_line(std::string_view line, const std::map<int64_t, const Prompt*>& prompts);
  void rewrite() const;

  Path path_;
  Json settings_;
  std::map<int64_t, std::string> lines_;  ///< By the prompt's row.
  std::vector<Prompt> unanswered_;
  DecodeTotals earlier_;
  std::optional<OutputFile> output_;
};

}  // namespace lockstep
