#include <fmt/format.h>

#include <CLI/CLI.hpp>

#include <csignal>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/progress_bar.h"
#include "convert/conversion.h"

namespace lockstep {
namespace {

const std::map<std::string, ModelFormat> kFormatFlags{
    {"hf", ModelFormat::hugging_face},
    {"lockstep", ModelFormat::lockstep},
    {"megatron", ModelFormat::megatron},
    {"megatron-legacy", ModelFormat::megatron_legacy}};

const std::map<std::string, at::ScalarType> kDtypeFlags{
    {"bf16", at::kBFloat16},    {"bfloat16", at::kBFloat16}, {"fp16", at::kHalf},
    {"float16", at::kHalf},     {"fp32", at::kFloat},        {"float32", at::kFloat},
    {"fp8", at::kFloat8_e4m3fn}};

const std::map<std::string, MegatronLayers> kLayersFlags{
    {"local", MegatronLayers::local}, {"transformer_engine", MegatronLayers::transformer_engine}};

struct ConvertFlags {
  ConversionRequest request;
  std::string destination;
  std::string format;
  std::optional<std::string> config;
  std::optional<std::string> dtype;
  std::optional<std::string> layers;
  std::optional<std::string> adapter;
  std::optional<std::string> tokenizer;
  bool json = false;
};

volatile std::sig_atomic_t conversion_is_interrupted = 0;

/// Turns the signals that would leave a half-written folder into errors. A second one still kills.
void catch_interruptions() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { conversion_is_interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  std::signal(SIGXFSZ, SIG_IGN);
}

ConversionRequest request_of(const ConvertFlags& flags) {
  ConversionRequest request = flags.request;
  request.destination = flags.destination;
  request.format = kFormatFlags.at(flags.format);
  request.config = flags.config;
  request.adapter = flags.adapter;
  request.tokenizer = flags.tokenizer;
  if (flags.dtype) request.dtype = kDtypeFlags.at(*flags.dtype);
  if (flags.layers) request.layers = kLayersFlags.at(*flags.layers);
  return request;
}

ConversionReport convert_with_bar(const ConversionRequest& request) {
  ProgressBar bar;
  return convert_model(request, [&](double share, int64_t bytes) {
    if (conversion_is_interrupted != 0) throw Error("interrupted; nothing was written");
    bar.show(share, bytes);
  });
}

void convert(const ConvertFlags& flags) {
  catch_interruptions();
  const ConversionReport report = convert_with_bar(request_of(flags));
  for (const Finding& finding : report.findings.all()) {
    if (finding.severity == Severity::warning) fmt::print(stderr, "{}\n", to_string(finding));
  }
  if (flags.json) {
    print_json(to_json(report));
  } else {
    fmt::print("{}", to_text(report));
  }
}

}  // namespace

void add_convert_command(CLI::App& app) {
  constexpr int kLargestMegatronDegree = 999;
  CLI::App* command = app.add_subcommand("convert", "Write a model's weights in another format");
  command->footer(
      "Example: lockstep convert models/mixtral out --to megatron-legacy --tp 2 --ep 4");
  const auto flags = std::make_shared<ConvertFlags>();
  command
      ->add_option("SOURCE", flags->request.source,
                   "A Hugging Face folder or name, or a Lockstep or Megatron run or checkpoint")
      ->required();
  command->add_option("DEST", flags->destination, "The folder to make")->required();
  command->add_option("--to", flags->format, "Its format; megatron is torch_dist")
      ->check(CLI::IsMember(kFormatFlags))
      ->required();
  command->add_option("--config", flags->config,
                      "The model's config.json, instead of the source's");
  MegatronLayout& layout = flags->request.layout;
  const CLI::Range degree(1, kLargestMegatronDegree);
  command->add_option("--tp", layout.tensor, "Megatron's tensor ranks")->check(degree);
  command->add_option("--pp", layout.pipeline, "Megatron's pipeline ranks")->check(degree);
  command->add_option("--chunks", layout.chunks, "Virtual stages on each of those")->check(degree);
  command->add_option("--ep", layout.expert, "Megatron's expert ranks")->check(degree);
  command
      ->add_option("--transformer-impl", flags->layers,
                   "The one with which Megatron will load it; some names depend on that")
      ->check(CLI::IsMember(kLayersFlags));
  command
      ->add_option("--dtype", flags->dtype, "Of the weights; fp8 is block FP8 (default: their own)")
      ->check(CLI::IsMember(kDtypeFlags));
  command->add_option("--adapter", flags->adapter, "A PEFT adapter's folder, to merge in");
  command->add_option("--tokenizer", flags->tokenizer, "A folder whose tokenizer goes along");
  command->add_flag("--json", flags->json, "Print the result as JSON");
  command->callback([flags] { convert(*flags); });
}

}  // namespace lockstep
