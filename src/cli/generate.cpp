#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include <algorithm>
#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "check/check.h"
#include "cli/commands.h"
#include "cli/ranks.h"
#include "infer/generation.h"

namespace lockstep {
namespace {

struct GenerateFlags {
  GenerationRequest request;
  std::optional<int> ranks;
  std::optional<double> min_acceptance;
  bool json = false;
};

void print_generation(const GenerationReport& report, const GenerateFlags& flags,
                      Console& console) {
  const DecodeTotals& totals = report.totals;
  if (flags.json) return print_json(to_json(report));
  std::string summary =
      fmt::format("{} in {} of the target, acceptance length {:.3f}; {:.1f} tokens/s",
                  counted(totals.tokens, "token"), counted(totals.target_passes, "pass", "passes"),
                  totals.acceptance_length(), report.tokens_per_second());
  if (!report.ids) {
    fmt::print("{} ({} cut off by --max-tokens): {}\n", counted(totals.answers, "answer"),
               with_commas(totals.cut_off), summary);
    return;
  }
  fmt::print("{}\n", report.text.value_or(fmt::format("{}", fmt::join(*report.ids, ","))));
  std::fflush(stdout);
  console.say(summary);
}

int generate(const GenerateFlags& flags, const Invocation& invocation) {
  const Ranks ranks(flags.ranks);
  // The launcher of local ranks holds the lock for them.
  std::optional<FileLock> lock;
  if (flags.request.output && ranks.is_first_process() && !ranks.has_local_launcher()) {
    lock.emplace(lock_file_of(*flags.request.output));
  }
  Findings findings;
  Generation generation(flags.request, ranks.count(), findings);
  return ranks.run(invocation, generation.recipe(), findings, [&](World& world, Console& console) {
    const GenerationReport report =
        generation.run(world, [&](std::string_view progress) { console.say(progress); });
    if (world.rank() != 0) return;
    print_generation(report, flags, console);
    const double acceptance = report.totals.acceptance_length();
    if (acceptance < flags.min_acceptance.value_or(0)) {
      throw Error("the acceptance length is {:.3f}, below the {} that --min-acceptance asks for",
                  acceptance, *flags.min_acceptance);
    }
  });
}

CLI::Validator at_least(int64_t least) {
  return CLI::Range(least, int64_t{1} << 31).description("");
}

TokenIds parse_token_ids(const std::string& text) {
  const bool is_flat = text.find_first_not_of("0123456789, ") == std::string::npos;
  const Json ids =
      is_flat ? Json::parse("[" + text + "]", nullptr, /*allow_exceptions=*/false) : Json();
  if (!ids.is_array() || ids.empty() || !std::ranges::all_of(ids, &Json::is_number_integer)) {
    throw InputError("--ids '{:.60}' is no list of token ids; write them as in 1,2,3", text);
  }
  return ids.get<TokenIds>();
}

void add_prompt_flags(CLI::App& command, GenerationRequest& request) {
  CLI::Option_group* source = command.add_option_group("Prompt", "What to answer");
  source->add_option("--prompt", request.text, "Text, as a user's message if there is a template");
  source->add_option_function<std::string>(
      "--ids", [&request](const std::string& text) { request.ids = parse_token_ids(text); },
      "Token ids, as in 1,2,3");
  CLI::Option* file =
      source->add_option("--prompts", request.file.path, "A JSON Lines or Parquet file of prompts");
  source->require_option(1);

  command.add_option("--column", request.file.column, "The column of the prompts")->needs(file);
  command.add_option("--skip", request.file.skip, "Leave out the first N rows")
      ->check(at_least(0))
      ->needs(file);
  command.add_option("--limit", request.file.limit, "Take at most N rows")
      ->check(at_least(1))
      ->needs(file);
  command.add_option("--batch", request.batch, "Prompts at once")
      ->check(at_least(1))
      ->capture_default_str()
      ->needs(file);
  command.add_option("-o,--output", request.output, "The answers, as rows to train on; resumable")
      ->needs(file);
  command.add_option("--tokenizer", request.tokenizer, "A Hub name, a folder, or `bytes`");
  CLI::Option* chat = command.add_option("--chat-template", request.chat_template,
                                         "A Jinja file, in place of the tokenizer's template");
  command
      .add_flag_callback(
          "--raw", [&request] { request.style = data::PromptStyle::raw; },
          "Continue the text as it is, with no chat template")
      ->excludes(chat);
}

}  // namespace

void add_generate_command(CLI::App& app, Invocation& invocation) {
  CLI::App* command = app.add_subcommand("generate", "Decode greedily, plain or with a draft");
  command->footer(
      "Example: lockstep generate HuggingFaceTB/SmolLM2-135M-Instruct --prompt 'What is 6 times "
      "7?'");
  const auto flags = std::make_shared<GenerateFlags>();
  GenerationRequest& request = flags->request;
  command->add_option("MODEL", request.model, "A Hub name, a model's folder, or a checkpoint")
      ->required();
  add_prompt_flags(*command, request);
  command->add_option("--max-tokens", request.max_tokens, "The most new tokens of an answer")
      ->check(at_least(1))
      ->capture_default_str();
  command->add_flag("--ignore-eos", request.ignores_stop_tokens, "Go on after an end token");
  CLI::Option* draft = command->add_option("--draft", request.draft, "A DFlash draft's folder");
  command
      ->add_option("--draft-tokens", request.draft_tokens,
                   "Proposals a pass; by default the draft's block size less one")
      ->check(at_least(1))
      ->needs(draft);
  command
      ->add_option("--min-acceptance", flags->min_acceptance,
                   "Exit with 1 if the acceptance length is lower")
      ->needs(draft);
  command
      ->add_option_function<std::string>(
          "--precision",
          [&request](const std::string& name) {
            request.precision = name == "bf16" ? Precision::bf16 : Precision::fp32;
          },
          "Of weights and activations; by default fp32")
      ->check(CLI::IsMember({"fp32", "bf16"}));
  command->add_option("--ranks", flags->ranks, "Split the model over so many ranks")
      ->check(CLI::Range(1, kMostRanks));
  command->add_flag("--json", flags->json, "Print the result as JSON");
  command->callback([flags, &invocation] { invocation.status = generate(*flags, invocation); });
}

}  // namespace lockstep
