#include "cli/prepare.h"

#include <CLI/CLI.hpp>

#include "base/error.h"
#include "base/json_text.h"
#include "base/text.h"
#include "data/preparation.h"

namespace lockstep {
namespace {

struct TextFlags {
  std::vector<std::string> inputs;
  std::string output;
  std::optional<std::string> tokenizer;
  std::optional<std::string> chat_template;
  std::vector<std::string> columns;
  std::string loss_on = "replies";
  bool json = false;
};

data::PrepareSettings settings_of(const TextFlags& flags) {
  data::PrepareSettings settings;
  if (flags.loss_on == data::name_of(LossOn::all)) settings.loss_on = LossOn::all;
  for (const std::string& column : flags.columns) {
    const size_t equals = column.find('=');
    if (equals == std::string::npos ||
        !settings.columns.emplace(column.substr(0, equals), column.substr(equals + 1)).second) {
      throw InputError("--column {}: give each name once, as in --column prompt=question", column);
    }
  }
  return settings;
}

void prepare(const TextFlags& flags) {
  const data::PrepareSettings settings = settings_of(flags);
  std::vector<data::Input> inputs;
  inputs.reserve(flags.inputs.size());
  for (const std::string& name : flags.inputs) inputs.push_back(data::find_input(name));
  data::Tokenizer tokenizer(flags.tokenizer, std::nullopt);
  if (flags.chat_template) tokenizer.use_chat_template(*flags.chat_template);
  const data::Manifest manifest = data::prepare_text(inputs, settings, tokenizer, flags.output);
  if (flags.json) {
    Json result = {{"output", flags.output},
                   {"prefix", data::tokens_prefix(flags.output).string()}};
    result.update(to_json(manifest));
    fmt::print("{}\n", json_text(result, 2));
    return;
  }
  fmt::print("Prepared {}: {} tokens, {} with a label.\nTrain on it with data.train={}\n",
             counted(manifest.documents, "document"), with_commas(manifest.tokens),
             with_commas(manifest.tokens - manifest.unlabelled_tokens), flags.output);
}

}  // namespace

void add_prepare_command(CLI::App& app, Invocation& invocation) {
  CLI::App* command = app.add_subcommand("prepare", "Prepare data ahead of training");
  command->footer("Example: lockstep prepare text plays.txt --tokenizer bytes --output prepared");
  command->require_subcommand(1);
  CLI::App* text = command->add_subcommand("text", "Tokenise and merge files into one folder");
  text->footer("Example: lockstep prepare text chats.jsonl --tokenizer bytes --output prepared");
  const auto flags = std::make_shared<TextFlags>();
  text->add_option("INPUT", flags->inputs,
                   ".txt, .jsonl or .parquet files, folders of them, .bin/.idx prefixes, or "
                   "prepared folders")
      ->required();
  text->add_option("-o,--output", flags->output, "The folder to make")->required();
  text->add_option("--tokenizer", flags->tokenizer, "A Hub name, a folder, or `bytes`");
  text->add_option("--chat-template", flags->chat_template,
                   "A Jinja file, in place of the tokenizer's template");
  text->add_option("--column", flags->columns, "Names a column, as in prompt=question")
      ->allow_extra_args(false);
  text->add_option("--loss-on", flags->loss_on, "Which tokens of a conversation are targets")
      ->check(CLI::IsMember({"replies", "all"}))
      ->capture_default_str();
  text->add_flag("--json", flags->json, "Print the manifest as JSON");
  text->callback([flags] { prepare(*flags); });
  add_prepare_flux_command(*command);
  add_prepare_states_command(*command, invocation);
}

}  // namespace lockstep
