#include "data/record.h"

#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/text.h"
#include "data/messages.h"
#include "data/rows.h"

namespace lockstep::data {
namespace {

/// One less than 32 bits hold, because the loss mask stores a label plus one.
constexpr int32_t kLargestId = std::numeric_limits<int32_t>::max() - 1;

/// The column that marks each kind of row. Of several, the first wins.
constexpr std::array kKinds{"input_ids", "messages", "conversations", "completion", "text"};

/// The names that `data.columns` can map to a file's own.
std::vector<std::string> our_columns() {
  return {"text",   "messages", "conversations", "prompt", "completion",
          "system", "tools",    "input_ids",     "labels", "attention_mask"};
}

/// Where multimodal data sets keep what no model here can take.
constexpr std::array kImageColumns{"image", "images", "pixel_values", "video", "videos"};

const Json* column(const Json& row, const std::string& name) {
  const auto found = row.find(name);
  return found == row.end() || found->is_null() ? nullptr : &*found;
}

void refuse_images(const Json& row) {
  for (const char* name : kImageColumns) {
    const Json* value = column(row, name);
    if (value == nullptr) continue;
    if (value->is_string() ? value->get_ref<const std::string&>().empty() : value->empty())
      continue;
    throw InputError(
        "the row has `{}`, but image and video input is not implemented; to train on the text "
        "alone, remove that column",
        name);
  }
}

std::vector<int32_t> integers_of(const Json& list, std::string_view name) {
  if (!list.is_array()) {
    throw InputError("`{}` must be a list of integers, not a {}", name, list.type_name());
  }
  std::vector<int32_t> integers;
  integers.reserve(list.size());
  for (const Json& item : list) {
    const double number = item.is_number() ? item.get<double>() : -1;
    const bool is_id = number >= 0 && number <= kLargestId && number == std::floor(number);
    if (!is_id && (name != "labels" || number != kNoTarget)) {
      throw InputError("`{}` has {:.40} at index {}, where a whole number from 0 belongs{}", name,
                       item.dump(), integers.size(),
                       name == "labels" ? "; -100 means no target" : "");
    }
    integers.push_back(static_cast<int32_t>(number));
  }
  return integers;
}

std::vector<int32_t> one_for_each_id(const Json& list, std::string_view name, size_t ids) {
  std::vector<int32_t> integers = integers_of(list, name);
  if (integers.size() != ids) {
    throw InputError("`{}` has {} entries and `input_ids` has {}; give one for each id, unshifted",
                     name, integers.size(), ids);
  }
  return integers;
}

Tokens without_padding(const Tokens& padded, const std::vector<int32_t>& attention_mask) {
  Tokens tokens;
  for (size_t index = 0; index < attention_mask.size(); ++index) {
    if (attention_mask[index] == 0) continue;
    tokens.ids.push_back(padded.ids[index]);
    if (!padded.labels.empty()) tokens.labels.push_back(padded.labels[index]);
  }
  return tokens;
}

}  // namespace

std::string place_of(const Path& file, int64_t line) {
  return line == 0 ? file.string() : fmt::format("{}:{}", file.string(), line);
}

RowParser::RowParser(std::map<std::string, std::string> columns) : columns_(std::move(columns)) {
  const std::vector<std::string> known = our_columns();
  for (const auto& [name, theirs] : columns_) {
    if (std::ranges::find(known, name) != known.end()) continue;
    throw InputError(
        "cannot read the column `{}` as `{}`: our name comes first, and is one of {}{}", theirs,
        name, fmt::join(known, ", "), did_you_mean(name, known));
  }
}

std::vector<std::string> RowParser::wanted_columns() const {
  std::vector<std::string> wanted = our_columns();
  for (const auto& entry : columns_) wanted.push_back(entry.second);
  wanted.insert(wanted.end(), kImageColumns.begin(), kImageColumns.end());
  return wanted;
}

std::string RowParser::column_of(const Json& row, const std::string& name) const {
  return is_mapped(row, name) ? columns_.at(name) : name;
}

bool RowParser::is_mapped(const Json& row, const std::string& name) const {
  const auto theirs = columns_.find(name);
  return theirs != columns_.end() && row.contains(theirs->second);
}

const Json* RowParser::take(const Json& row, const std::string& name) {
  if (is_mapped(row, name)) mapped_columns_read_.insert(name);
  return column(row, column_of(row, name));
}

const Json& RowParser::require(const Json& row, const std::string& name) {
  if (const Json* value = take(row, name)) return *value;
  throw InputError("the row has no value for `{}`; fill it in, or remove the row",
                   columns_.contains(name) ? columns_.at(name) : name);
}

std::string RowParser::kind_of(const Json& row) const {
  // A column that the user named decides, even where it is null.
  for (const char* kind : kKinds) {
    if (is_mapped(row, kind)) return kind;
  }
  const auto has = [&](const char* name) { return column(row, column_of(row, name)) != nullptr; };
  if (is_mapped(row, "prompt") && has("completion")) return "completion";
  for (const char* kind : kKinds) {
    if (has(kind) && (kind != std::string_view("completion") || has("prompt"))) return kind;
  }
  std::vector<std::string> present;
  for (const auto& entry : row.items()) present.push_back(entry.key());
  std::string named;
  for (const auto& [name, theirs] : columns_) {
    if (!row.contains(theirs)) named += fmt::format(", and no `{}`", theirs);
  }
  throw InputError(
      "the row has no value for `text`, `messages`, `conversations`, `prompt` with `completion`, "
      "or `input_ids`{}. Its columns are: {}. Name them with data.columns or --column, as in "
      "{{prompt: question, completion: answer}}",
      named, fmt::join(present, ", "));
}

Content RowParser::parse(const Json& row) {
  refuse_images(row);
  const std::string kind = kind_of(row);
  if (kind == "input_ids") return parse_tokens(row);
  if (kind != "text") return parse_conversation(row, kind);
  const Json& text = require(row, "text");
  if (!text.is_string()) throw InputError("`text` must be a string, not a {}", text.type_name());
  if (text.get_ref<const std::string&>().empty()) return Tokens{};
  return TextPart{.text = text.get<std::string>()};
}

Tokens RowParser::parse_tokens(const Json& row) {
  Tokens tokens{.ids = integers_of(require(row, "input_ids"), "input_ids")};
  if (const Json* labels = take(row, "labels")) {
    tokens.labels = one_for_each_id(*labels, "labels", tokens.ids.size());
  }
  const Json* mask = take(row, "attention_mask");
  if (mask == nullptr) return tokens;
  return without_padding(tokens, one_for_each_id(*mask, "attention_mask", tokens.ids.size()));
}

Conversation RowParser::parse_conversation(const Json& row, const std::string& kind) {
  Conversation conversation;
  conversation.messages = kind == "completion"
                              ? exchange_of(require(row, "prompt"), require(row, "completion"))
                              : messages_of(require(row, kind));
  if (const Json* system = take(row, "system")) add_system_prompt(conversation.messages, *system);
  if (const Json* tools = take(row, "tools")) conversation.tools = tools_of(*tools);
  if (conversation.messages.empty()) throw InputError("`{}` has no messages", kind);
  return conversation;
}

}  // namespace lockstep::data
