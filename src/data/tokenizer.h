#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "data/record.h"
#include "formats/python_helper.h"
#include "recipe/recipe.h"

namespace lockstep::data {

/// Whether a prompt that is plain text becomes a user's message, where there is a chat template.
enum class PromptStyle : uint8_t { chat, raw };

/// The built-in `bytes` tokenizer, one of Hugging Face's, or none. Python starts only when one of
/// Hugging Face's, or a chat template, has work to do.
class Tokenizer {
 public:
  /// `name` is `bytes`, a folder or a Hub name. Without one, the tokenizer is the model's, if any.
  Tokenizer(const std::optional<std::string>& name, const std::optional<Path>& model_folder);

  /// Empty when there is no tokenizer.
  const std::string& name() const { return name_; }

  /// Changes with the tokenizer's files and its own chat template. Empty when there is no
  /// tokenizer.
  const std::string& fingerprint() const { return fingerprint_; }

  const std::optional<Path>& folder() const { return folder_; }

  /// Conversations go through this Jinja file instead. Throws InputError if it cannot be read.
  void use_chat_template(const Path& file);
  /// That file's text, if one was named.
  const std::optional<std::string>& chat_template() const { return chat_template_; }
  /// Whether Python has started.
  bool is_running() const { return helper_.has_value(); }

  /// The tokens of each record of `file`. Throws InputError with the place of one that has none.
  std::vector<Tokens> encode(const Path& file, std::span<const Record> records, LossOn loss_on);

  /// The tokens after which a model would write its reply, or go on with the text.
  std::vector<int64_t> encode_prompt(const Content& prompt, PromptStyle style);
  /// Special tokens are written out. Under `bytes` it need not be UTF-8.
  std::string decode(std::span<const int64_t> ids);

 private:
  bool needs_helper(const Content& content) const;
  void require_one() const;
  Json call_helper(Json request);
  Json ask_helper(std::span<const Record> records, LossOn loss_on);

  std::string name_;
  std::string fingerprint_;
  std::optional<Path> folder_;
  std::optional<std::string> chat_template_;
  std::optional<PythonHelper> helper_;
};

/// The id of the tokenizer's `mask_token`, if it names one. It reads the files without Python, and
/// throws InputError if they name a token that they give no id.
std::optional<int64_t> mask_token_of(const Path& tokenizer_folder);

}  // namespace lockstep::data
