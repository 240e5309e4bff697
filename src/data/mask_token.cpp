#include <string>

#include "base/error.h"
#include "base/json_text.h"
#include "data/tokenizer.h"

namespace lockstep::data {
namespace {

/// An empty object for a file that is not there.
Json tokenizer_json(const Path& file) {
  if (!exists(file)) return Json::object();
  Json json = to_json(read_json_file(file));
  if (!json.is_object()) throw InputError("{} is not a JSON object", file.string());
  return json;
}

/// A token is written as its text, or as an object with `content`.
std::optional<std::string> text_of_token(const Json& token) {
  const Json text = token.is_object() ? token.value("content", Json()) : token;
  return text.is_string() ? std::optional(text.get<std::string>()) : std::nullopt;
}

std::optional<int64_t> id_in_config(const Json& config, const std::string& text) {
  const Json added = config.value("added_tokens_decoder", Json::object());
  for (const auto& [id, token] : added.items()) {
    const Json number = Json::parse(id, nullptr, /*allow_exceptions=*/false);
    if (text_of_token(token) == text && number.is_number_integer()) return number.get<int64_t>();
  }
  return std::nullopt;
}

/// A vocabulary has too many keys for a map that keeps their order.
std::optional<int64_t> id_in_vocabulary(const Path& file, const std::string& text) {
  if (!exists(file)) return std::nullopt;
  try {
    const nlohmann::json json = nlohmann::json::parse(read_json_text(file));
    const bool is_whole_tokenizer = file.filename() == "tokenizer.json";
    if (is_whole_tokenizer && json.contains("added_tokens")) {
      for (const nlohmann::json& token : json.at("added_tokens")) {
        if (token.at("content") == text) return token.at("id").get<int64_t>();
      }
    }
    const nlohmann::json& vocabulary = is_whole_tokenizer ? json.at("model").at("vocab") : json;
    if (vocabulary.contains(text)) return vocabulary.at(text).get<int64_t>();
    for (size_t id = 0; vocabulary.is_array() && id < vocabulary.size(); ++id) {
      if (vocabulary[id].at(0) == text) return static_cast<int64_t>(id);
    }
    return std::nullopt;
  } catch (const nlohmann::json::exception& error) {
    throw InputError("cannot read {}: {}", file.string(), error.what());
  }
}

}  // namespace

std::optional<int64_t> mask_token_of(const Path& tokenizer_folder) {
  const Json config = tokenizer_json(tokenizer_folder / "tokenizer_config.json");
  std::optional<std::string> text = text_of_token(config.value("mask_token", Json()));
  if (!text) {
    const Json special = tokenizer_json(tokenizer_folder / "special_tokens_map.json");
    text = text_of_token(special.value("mask_token", Json()));
  }
  if (!text) return std::nullopt;
  if (const auto id = id_in_config(config, *text)) return id;
  for (const char* name : {"added_tokens.json", "tokenizer.json", "vocab.json"}) {
    if (const auto id = id_in_vocabulary(tokenizer_folder / name, *text)) return id;
  }
  throw InputError(
      "the tokenizer in {} names the mask token {}, but gives it no id; set draft.mask_token",
      tokenizer_folder.string(), *text);
}

}  // namespace lockstep::data
