#include "data/tokenizer.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/encoding.h"
#include "base/error.h"
#include "data/messages.h"
#include "data/rows.h"
#include "formats/hub.h"

namespace lockstep::data {
namespace {

constexpr std::string_view kBytes = "bytes";
/// ASCII's "end of text" closes each message under the `bytes` tokenizer.
constexpr char kEndOfTurn = '\x03';

void append_bytes(std::vector<int32_t>& ids, std::string_view text) {
  for (const char byte : text) ids.push_back(static_cast<uint8_t>(byte));
}

/// Each message is "role: content", the end-of-turn byte and a newline.
Tokens conversation_as_bytes(const Conversation& conversation, LossOn loss_on) {
  const auto calls_tools = [](const Json& message) { return message.contains("tool_calls"); };
  if (!conversation.tools.is_null() || std::ranges::any_of(conversation.messages, calls_tools)) {
    throw InputError("the chat format of `bytes` has no tools; use a tokenizer whose template has");
  }
  Tokens tokens;
  for (const Json& message : conversation.messages) {
    append_bytes(tokens.ids, message["role"].get<std::string>() + ": ");
    tokens.labels.resize(tokens.ids.size(), kNoTarget);
    const std::string body = message["content"].get<std::string>() + kEndOfTurn;
    append_bytes(tokens.ids, body);
    if (is_trained_reply(message)) append_bytes(tokens.labels, body);
    append_bytes(tokens.ids, "\n");
  }
  tokens.labels.resize(tokens.ids.size(), kNoTarget);
  if (loss_on == LossOn::all) tokens.labels.clear();
  return tokens;
}

Tokens as_bytes(const Content& content, LossOn loss_on) {
  if (const auto* conversation = std::get_if<Conversation>(&content)) {
    return conversation_as_bytes(*conversation, loss_on);
  }
  Tokens tokens;
  append_bytes(tokens.ids, std::get<TextPart>(content).text);
  return tokens;
}

/// Of text or a conversation.
Json as_item(const Content& content) {
  if (const auto* part = std::get_if<TextPart>(&content)) {
    return {{"text", part->text}, {"context", part->context}, {"is_last", part->is_last}};
  }
  const auto& conversation = std::get<Conversation>(content);
  return {{"messages", conversation.messages}, {"tools", conversation.tools}};
}

Tokens from_helper(const Json& result) {
  if (result.contains("error")) throw InputError("{}", result["error"].get<std::string>());
  Tokens tokens{.ids = result.value("ids", std::vector<int32_t>{})};
  if (!result.contains("targets")) return tokens;
  tokens.labels.assign(tokens.ids.size(), kNoTarget);
  for (const Json& range : result["targets"]) {
    for (size_t index = range[0]; index < range[1].get<size_t>(); ++index) {
      tokens.labels.at(index) = tokens.ids.at(index);
    }
  }
  return tokens;
}

Path folder_named(const std::string& name) {
  if (!std::filesystem::exists(name)) return fetch_tokenizer_from_hub(name);
  if (tokenizer_files(name).empty()) {
    throw InputError("{} is not a folder with a tokenizer.json or other tokenizer files", name);
  }
  return std::filesystem::absolute(name);
}

std::string fingerprint_of(const Path& folder) {
  std::string listing;
  for (const Path& file : tokenizer_files(folder)) {
    listing += fmt::format("{} {}\n", file.filename().string(), checksum(MappedFile(file).bytes()));
  }
  return as_hex(checksum(listing));
}

}  // namespace

Tokenizer::Tokenizer(const std::optional<std::string>& name,
                     const std::optional<Path>& model_folder) {
  if (name == kBytes) {
    name_ = kBytes;
    fingerprint_ = kBytes;
    return;
  }
  if (name) {
    folder_ = folder_named(*name);
  } else if (model_folder && !tokenizer_files(*model_folder).empty()) {
    folder_ = model_folder;
  }
  if (!folder_) return;
  name_ = name.value_or(folder_->string());
  fingerprint_ = fingerprint_of(*folder_);
}

void Tokenizer::use_chat_template(const Path& file) {
  constexpr size_t kMostBytes = size_t{1} << 20;
  if (!is_regular_file(file)) {
    throw InputError(
        "there is no chat template at {}; name a Jinja file, or leave the setting out for the "
        "tokenizer's own",
        file.string());
  }
  std::string text = read_text_file(file, kMostBytes);
  if (text.empty() || !is_text(text)) {
    throw InputError("the chat template {} is empty, or is not UTF-8 text", file.string());
  }
  chat_template_ = std::move(text);
}

bool Tokenizer::needs_helper(const Content& content) const {
  if (std::holds_alternative<Tokens>(content)) return false;
  return folder_ ||
         (name_ == kBytes && chat_template_ && std::holds_alternative<Conversation>(content));
}

void Tokenizer::require_one() const {
  if (!name_.empty()) return;
  throw InputError(
      "text needs a tokenizer, and none came with a model; set data.tokenizer or --tokenizer to "
      "a Hub name, a folder, or `bytes`");
}

Json Tokenizer::call_helper(Json request) {
  request["tokenizer"] = folder_ ? Json(folder_->string()) : Json();
  request["chat_template"] = chat_template_ ? Json(*chat_template_) : Json();
  if (!helper_) helper_.emplace();
  return helper_->call(request);
}

Json Tokenizer::ask_helper(std::span<const Record> records, LossOn loss_on) {
  Json items = Json::array();
  for (const Record& record : records) {
    if (needs_helper(record.content)) items.push_back(as_item(record.content));
  }
  if (items.empty()) return items;
  Json reply = call_helper({{"action", "encode"},
                            {"replies_only", loss_on == LossOn::replies},
                            {"items", std::move(items)}});
  return std::move(reply.at("items"));
}

std::vector<int64_t> Tokenizer::encode_prompt(const Content& prompt, PromptStyle style) {
  if (const auto* tokens = std::get_if<Tokens>(&prompt)) {
    return {tokens->ids.begin(), tokens->ids.end()};
  }
  require_one();
  const auto* part = std::get_if<TextPart>(&prompt);
  if (part == nullptr && style == PromptStyle::raw) {
    throw InputError("messages need a chat template; leave out --raw, or give plain text");
  }
  if (!folder_ && !chat_template_) {
    std::vector<int32_t> ids = as_bytes(prompt, LossOn::all).ids;
    if (part == nullptr) append_bytes(ids, "assistant: ");
    return {ids.begin(), ids.end()};
  }
  if (part != nullptr && !is_text(part->text)) throw InputError("the prompt is not UTF-8 text");
  const Json reply = call_helper(
      {{"action", "prompt"}, {"item", as_item(prompt)}, {"raw", style == PromptStyle::raw}});
  return reply.at("ids").get<std::vector<int64_t>>();
}

std::string Tokenizer::decode(std::span<const int64_t> ids) {
  require_one();
  if (folder_) {
    const std::vector<int64_t> listed(ids.begin(), ids.end());
    return call_helper({{"action", "decode"}, {"ids", listed}}).at("text").get<std::string>();
  }
  std::string text;
  for (const int64_t id : ids) {
    text += id <= UINT8_MAX ? std::string(1, static_cast<char>(id)) : "\uFFFD";
  }
  return text;
}

std::vector<Tokens> Tokenizer::encode(const Path& file, std::span<const Record> records,
                                      LossOn loss_on) {
  const Json results = ask_helper(records, loss_on);
  size_t next_result = 0;
  const auto tokens_of = [&](const Content& content) {
    if (const auto* tokens = std::get_if<Tokens>(&content)) return *tokens;
    require_one();
    return needs_helper(content) ? from_helper(results.at(next_result++))
                                 : as_bytes(content, loss_on);
  };
  std::vector<Tokens> encoded;
  for (const Record& record : records) {
    try {
      encoded.push_back(tokens_of(record.content));
    } catch (const InputError& error) {
      throw InputError("{}: {}", place_of(file, record.line), error.what());
    }
  }
  return encoded;
}

}  // namespace lockstep::data
