#include "infer/answer_file.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/json_text.h"
#include "base/text.h"
#include "data/record.h"

namespace lockstep {
namespace {

constexpr int kAnswersVersion = 1;
constexpr std::string_view kAnswerOpening = R"({"lockstep_answer":)";

bool starts_like_an_answer(std::string_view line) {
  return line.starts_with(kAnswerOpening) || kAnswerOpening.starts_with(line);
}

}  // namespace

AnswerFile::AnswerFile(Path path, Json settings, std::span<const Prompt> prompts)
    : path_(std::move(path)), settings_(std::move(settings)) {
  const std::string ending = lower_case(path_.extension());
  if (ending == ".parquet" || ending == ".gz") {
    throw InputError("answers are plain JSON Lines; give --output another name than {}",
                     path_.string());
  }
  if (is_symlink(path_)) path_ = path_.parent_path() / read_symlink(path_);
  std::map<int64_t, const Prompt*> by_row;
  for (const Prompt& prompt : prompts) by_row[prompt.row] = &prompt;
  if (exists(path_) && !is_regular_file(path_)) {
    throw InputError("{} is not a plain file; choose another --output", path_.string());
  }
  const std::string text = exists(path_) ? read_file(path_) : "";
  std::string_view rest = text;
  for (int64_t number = 1; !rest.empty(); ++number) {
    const size_t end = rest.find('\n');
    const std::string_view line = rest.substr(0, end);
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    const bool is_half_written = end == std::string_view::npos && !Json::accept(line);
    if (line.empty() || (is_half_written && starts_like_an_answer(line))) continue;
    try {
      read_line(line, by_row);
    } catch (const InputError& error) {
      throw InputError("{}: {}; choose another --output", data::place_of(path_, number),
                       error.what());
    } catch (const Json::exception& error) {
      throw InputError("{}: the answer is damaged ({}); remove that line",
                       data::place_of(path_, number), error.what());
    }
  }
  for (const Prompt& prompt : prompts) {
    if (!lines_.contains(prompt.row)) unanswered_.push_back(prompt);
  }
}

void AnswerFile::read_line(std::string_view line, const std::map<int64_t, const Prompt*>& prompts) {
  if (!line.starts_with(kAnswerOpening)) throw InputError("this is no answer of Lockstep's");
  check_json_limits(line, kMostOrderedKeys);
  const Json row = Json::parse(line);
  if (row.at("lockstep_answer") != kAnswersVersion) {
    throw InputError("the answer has version {}, and this Lockstep reads {}",
                     row.at("lockstep_answer").dump(), kAnswersVersion);
  }
  for (const auto& [key, ours] : settings_.items()) {
    const Json theirs = row.at("settings").value(key, ours);
    if (theirs == ours) continue;
    throw InputError("this answer was made with {} {}, not {}", key, theirs.dump(), ours.dump());
  }
  const auto number = row.at("row").get<int64_t>();
  if (!lines_.emplace(number, line).second) throw InputError("row {} is there twice", number);
  const auto prompt = prompts.find(number);
  if (prompt == prompts.end()) return;
  const auto ids = row.at("input_ids").get<TokenIds>();
  const auto labels = row.at("labels").get<TokenIds>();
  const auto reply = ids.begin() + std::min(std::ranges::count(labels, kNoTarget), std::ssize(ids));
  if (TokenIds(ids.begin(), reply) != prompt->second->ids) {
    throw InputError("this answers another prompt than row {} now has", number);
  }
  earlier_.add({.ids = {reply, ids.end()},
                .target_passes = row.at("target_passes").get<int64_t>(),
                .has_stopped = row.at("stopped").get<bool>()});
}

void AnswerFile::rewrite() const {
  std::string text;
  for (const auto& [row, line] : lines_) text.append(line).push_back('\n');
  write_atomically(path_, text);
}

void AnswerFile::append(const Prompt& prompt, const Answer& answer,
                        const std::optional<std::string>& text) {
  if (!output_) {
    rewrite();  // Without any half-written line.
    output_.emplace(path_, OutputFile::Mode::append);
  }
  TokenIds ids = prompt.ids;
  TokenIds labels(ids.size(), kNoTarget);
  ids.insert(ids.end(), answer.ids.begin(), answer.ids.end());
  labels.insert(labels.end(), answer.ids.begin(), answer.ids.end());
  const Json row = {{"lockstep_answer", kAnswersVersion},
                    {"row", prompt.row},
                    {"reply", text ? Json(*text) : Json()},
                    {"stopped", answer.has_stopped},
                    {"target_passes", answer.target_passes},
                    {"input_ids", ids},
                    {"labels", labels},
                    {"settings", settings_}};
  const std::string line = json_text(row);
  output_->write(line + '\n');
  output_->sync();
  lines_[prompt.row] = line;
}

void AnswerFile::finish() {
  output_.reset();
  rewrite();
}

}  // namespace lockstep
