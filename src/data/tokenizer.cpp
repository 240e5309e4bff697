#include "data/tokenizer.h"

#include <algorithm>

#include "base/checksum.h"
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
  return fmt::format("{:016x}", checksum(listing));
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

Json Tokenizer::ask_helper(std::span<const Record> records, LossOn loss_on) {
  Json items = Json::array();
  for (const Record& record : records) {
    if (const auto* part = std::get_if<TextPart>(&record.content)) {
      items.push_back(
          {{"text", part->text}, {"context", part->context}, {"is_last", part->is_last}});
    } else if (const auto* conversation = std::get_if<Conversation>(&record.content)) {
      items.push_back({{"messages", conversation->messages}, {"tools", conversation->tools}});
    }
  }
  if (items.empty() || !folder_) return Json::array();
  if (!helper_) helper_.emplace();
  Json reply = helper_->call({{"action", "encode"},
                              {"tokenizer", folder_->string()},
                              {"replies_only", loss_on == LossOn::replies},
                              {"items", std::move(items)}});
  return std::move(reply.at("items"));
}

std::vector<Tokens> Tokenizer::encode(const Path& file, std::span<const Record> records,
                                      LossOn loss_on) {
  const Json results = ask_helper(records, loss_on);
  size_t next_result = 0;
  const auto tokens_of = [&](const Content& content) {
    if (const auto* tokens = std::get_if<Tokens>(&content)) return *tokens;
    if (folder_) return from_helper(results.at(next_result++));
    if (name_ == kBytes) return as_bytes(content, loss_on);
    throw InputError(
        "text needs a tokenizer, and none came with a model; set data.tokenizer or --tokenizer to "
        "a Hub name, a folder, or `bytes`");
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
