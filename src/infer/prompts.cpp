#include "infer/prompts.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "data/input.h"
#include "data/messages.h"
#include "formats/tables.h"

namespace lockstep {
namespace {

bool has_cell(const Json& row, const std::string& column) {
  return row.contains(column) && !row[column].is_null();
}

const Json& prompt_cell(const Json& row, const std::vector<std::string>& columns) {
  for (const std::string& column : columns) {
    if (has_cell(row, column)) return row[column];
  }
  std::vector<std::string> present;
  for (const auto& entry : row.items()) present.push_back(entry.key());
  throw InputError("the row has no value for `{}`. Its columns are: {}. Name one with --column",
                   fmt::join(columns, "`, `"), fmt::join(present, ", "));
}

data::Content prompt_of_row(const Json& row, const std::vector<std::string>& columns) {
  const Json& cell = prompt_cell(row, columns);
  data::RowParser parser({});
  if (cell.is_array() && !cell.empty() && cell.front().is_number()) {
    return parser.parse({{"input_ids", cell}});
  }
  const bool is_empty =
      cell.is_string() ? cell.get_ref<const std::string&>().empty() : cell.empty();
  if (is_empty) throw InputError("the prompt is empty; remove the row");
  const bool is_alone = !has_cell(row, "system") && !has_cell(row, "tools");
  if (cell.is_string() && is_alone) return data::TextPart{.text = cell.get<std::string>()};

  const Json messages =
      cell.is_string() ? Json::array({{{"role", "user"}, {"content", cell}}}) : cell;
  auto conversation =
      std::get<data::Conversation>(parser.parse({{"messages", messages},
                                                 {"system", row.value("system", Json())},
                                                 {"tools", row.value("tools", Json())}}));
  // The model answers afresh what the file's last reply answered.
  Json& turns = conversation.messages;
  while (!turns.empty() && turns.back()["role"] == "assistant") turns.erase(turns.size() - 1);
  if (turns.empty()) throw InputError("the conversation has only replies; remove the row");
  return conversation;
}

std::vector<data::Record> read_prompt_rows(const PromptFile& file) {
  const data::Input input = data::find_input(file.path);
  if (!input.has_columns()) {
    throw InputError("{} has no rows; give prompts as JSON Lines or Parquet", file.path);
  }
  if (input.files.size() > 1) {
    throw InputError("{} is {} files, but answers are numbered by the rows of one; name one",
                     file.path, input.files.size());
  }
  std::vector<std::string> columns{"prompt", "messages", "conversations", "input_ids"};
  if (file.column) columns = {*file.column};
  std::vector<data::Record> records;
  int64_t rows = 0;
  const RowVisitor visit = [&](const Json& row, int64_t line) {
    if (rows++ < file.skip || std::ssize(records) == file.limit) return;
    try {
      records.push_back({prompt_of_row(row, columns), line});
    } catch (const InputError& error) {
      throw InputError("{}: {}", data::place_of(input.path, line), error.what());
    }
  };
  std::vector<std::string> wanted = columns;
  wanted.insert(wanted.end(), {"system", "tools"});
  data::read_rows(input.files.front(), wanted, visit);
  if (records.empty()) {
    throw InputError("{} has {} rows, and {} are skipped, so there is nothing to answer", file.path,
                     rows, file.skip);
  }
  return records;
}

void note_ignored_generation_settings(const Node& settings, Findings& findings) {
  const std::pair<const char*, Json> greedy[] = {
      {"do_sample", false},  {"num_beams", 1},       {"repetition_penalty", 1},
      {"min_new_tokens", 0}, {"min_length", 0},      {"no_repeat_ngram_size", 0},
      {"bad_words_ids", {}}, {"suppress_tokens", {}}};
  for (const auto& [key, value] : greedy) {
    const Node* stated = settings.find_value(key);
    if (stated == nullptr || to_json(*stated) == value) continue;
    findings.note("no-effect", stated->origin, "has no effect: decoding is plainly greedy");
  }
}

}  // namespace

std::vector<Prompt> read_prompts(const PromptFile& file, data::Tokenizer& tokenizer,
                                 data::PromptStyle style, const ModelConfig& model) {
  const std::vector<data::Record> records = read_prompt_rows(file);
  std::vector<Prompt> prompts;
  prompts.reserve(records.size());
  for (const data::Record& record : records) {
    try {
      TokenIds ids = tokenizer.encode_prompt(record.content, style);
      check_token_ids(ids, model);
      prompts.push_back({file.skip + std::ssize(prompts), std::move(ids)});
    } catch (const InputError& error) {
      throw InputError("{}: {}", data::place_of(file.path, record.line), error.what());
    }
  }
  return prompts;
}

std::set<int64_t> read_stop_tokens(const FrozenModel& model, Findings& findings) {
  const Path file = model.source.companions.value_or("") / "generation_config.json";
  const bool has_file = model.source.companions && exists(file);
  const Node settings = has_file ? read_model_config(file) : model.source.config;
  note_ignored_generation_settings(settings, findings);
  const Node* stated = settings.find_value("eos_token_id");
  if (stated == nullptr) stated = settings.find_value("text_config.eos_token_id");
  if (stated == nullptr) return {};
  std::set<int64_t> tokens;
  for (const Json& token : to_json(*stated)) {
    if (token.is_number_integer()) {
      tokens.insert(token.get<int64_t>());
    } else {
      findings.error("model-config", stated->origin,
                     fmt::format("{:.40} is no token; give an id or a list of ids", token.dump()));
    }
  }
  return tokens;
}

}  // namespace lockstep
