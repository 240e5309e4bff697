#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include <algorithm>
#include <memory>
#include <numeric>

#include "base/error.h"
#include "base/shell.h"
#include "base/text.h"
#include "cli/prepare.h"
#include "data/flux/folders.h"
#include "data/flux/ingest_job.h"
#include "data/flux/synthetic.h"
#include "engine/console.h"
#include "launch/job_steps.h"

namespace lockstep::flux_data {
namespace {

struct Flags {
  std::vector<std::string> words;  ///< Sources and overrides.
  std::optional<std::string> output;
  std::optional<std::string> split;
  std::optional<int64_t> max_files;
  int retries = Retries().count;
  double retry_seconds = Retries().first_pause.count();
  SyntheticJob synthetic;
  bool dry_run = false;
  bool json = false;
};

bool is_ingest_file(const std::string& word) {
  return word.ends_with(".yaml") || word.ends_with(".yml");
}

IngestJob job_in_file(const Flags& flags) {
  Findings findings;
  IngestJob job =
      read_ingest_file(flags.words.front(), {flags.words.begin() + 1, flags.words.end()}, findings);
  Console(stderr).report(findings);
  if (!flags.split) return job;
  std::erase_if(job.splits, [&](const IngestPart& part) { return part.folder != flags.split; });
  if (!job.splits.empty()) return job;
  throw InputError("{} has no data set whose split_name is {}", flags.words.front(), *flags.split);
}

IngestJob job_of(const Flags& flags) {
  if (flags.words.empty()) {
    throw InputError(
        "name a manifest, a folder of Arrow files or Primus' ingest YAML, or give "
        "--synthetic N");
  }
  IngestJob job;
  if (is_ingest_file(flags.words.front())) {
    job = job_in_file(flags);
  } else {
    for (const std::string& source : flags.words) add_source(job, source, flags.split);
  }
  if (flags.output) job.output = *flags.output;
  if (job.output.empty()) throw InputError("name the folder to fill, as in --output data/flux");
  if (flags.max_files) job.max_files = flags.max_files;
  job.retries = {.count = flags.retries,
                 .first_pause = std::chrono::duration<double>(flags.retry_seconds),
                 .announce = [](const std::string& line) { fmt::print(stderr, "{}\n", line); }};
  return job;
}

void print_job(const IngestJob& job, const Flags& flags) {
  std::vector<IngestPart> parts = job.splits;
  if (job.empty_encodings) parts.push_back(*job.empty_encodings);
  Json sources = Json::object();
  for (const auto& [source, folder] : parts) {
    sources[folder] = source;
    if (!flags.json) fmt::print("{} from {}\n", (job.output / folder).string(), source);
  }
  if (!flags.json) return;
  print_json({{"output", job.output.string()},
              {"sources", sources},
              {"max_files", job.max_files ? Json(*job.max_files) : Json()},
              {"max_workers", job.max_workers},
              {"prefetch_depth", job.prefetch_depth}});
}

/// The settings under which a recipe reads these splits.
std::vector<std::string> overrides_for(const Path& root, const std::vector<SplitReport>& splits) {
  std::vector<std::string> overrides;
  for (const SplitReport& report : splits) {
    if (report.split != kTrain && report.split != kVal) continue;
    overrides.push_back(fmt::format("data.{}={}", report.split == kTrain ? "train" : "eval",
                                    (root / report.split).string()));
  }
  if (splits.empty() || splits.front().contents.shapes.empty()) return overrides;
  const auto& shapes = splits.front().contents.shapes;
  const auto from_end = [&](size_t array, size_t place) {
    return place <= shapes[array].size() ? shapes[array][shapes[array].size() - place] : 1;
  };
  overrides.insert(overrides.end(),
                   {fmt::format("flux.text_tokens={}", from_end(0, 2)),
                    fmt::format("flux.latent_size=[{},{}]", from_end(2, 2), from_end(2, 1)),
                    fmt::format("model.config.joint_attention_dim={}", from_end(0, 1)),
                    fmt::format("model.config.pooled_projection_dim={}", from_end(1, 1)),
                    fmt::format("model.config.in_channels={}", 4 * from_end(2, 3))});
  return overrides;
}

void warn_of_timesteps(const SplitReport& report) {
  const auto& counts = report.contents.by_timestep;
  const int64_t without =
      report.contents.samples - std::accumulate(counts.begin(), counts.end(), int64_t{0});
  if (report.split != kVal || without == 0) return;
  fmt::print(stderr, "warning: {} without a timestep; evaluating needs {}\n",
             counted(without, "validation sample"), "flux.eval_timesteps=equidistant");
}

void print_splits(const Path& root, const std::vector<SplitReport>& splits, const Flags& flags) {
  const std::vector<std::string> overrides = overrides_for(root, splits);
  Json result{{"output", root.string()}, {"splits", Json::object()}, {"overrides", overrides}};
  for (const SplitReport& report : splits) {
    const auto& [split, contents, kept] = report;
    warn_of_timesteps(report);
    Json& entry = result["splits"][split];
    entry = {{"samples", contents.samples}, {"shards", contents.shards}, {"kept_shards", kept}};
    if (split == kVal) entry["by_timestep"] = contents.by_timestep;
    if (flags.json) continue;
    fmt::print("{}: {} in {}{}{}\n", (root / split).string(), counted(contents.samples, "sample"),
               counted(contents.shards, "shard"),
               kept > 0 ? fmt::format(" ({} already there)", with_commas(kept)) : "",
               split == kVal ? fmt::format(", by timestep {}", contents.by_timestep) : "");
  }
  if (flags.json) return print_json(result);
  if (!overrides.empty()) fmt::print("Use it with {}\n", shell_line(overrides));
}

void prepare_synthetic(const Flags& flags) {
  if (!flags.output) throw InputError("name the folder to fill, as in --output data/flux");
  const auto [height, width] = flags.synthetic.shapes.latent_size;
  if (height % 2 != 0 || width % 2 != 0) {
    throw InputError("--latent-size {} {}: a token is a patch of 2 × 2, so give even numbers",
                     height, width);
  }
  print_splits(*flags.output, write_synthetic(*flags.output, flags.synthetic), flags);
}

void prepare(const Flags& flags) {
  if (flags.synthetic.samples > 0) return prepare_synthetic(flags);
  const IngestJob job = job_of(flags);
  if (flags.dry_run) return print_job(job, flags);
  if (job.empty_encodings) {
    ingest_empty_encodings(job, *job.empty_encodings);
    job.retries.announce(fmt::format("the empty prompt is in {}",
                                     (job.output / job.empty_encodings->folder).string()));
  }
  std::vector<SplitReport> splits;
  splits.reserve(job.splits.size());
  for (const IngestPart& part : job.splits) splits.push_back(ingest_split(job, part));
  print_splits(job.output, splits, flags);
}

CLI::Option* add_synthetic_flags(CLI::App& command, SyntheticJob& job) {
  const CLI::Range count(int64_t{1}, int64_t{1} << 30);
  const CLI::Range size(1, 1 << 14);
  CLI::Option* synthetic =
      command
          .add_option("--synthetic", job.samples, "Generate N training and N validation samples")
          ->check(count)
          ->type_name("N");
  const auto add = [&](const char* name, auto& value, const char* description) {
    return command.add_option(name, value, description)
        ->needs(synthetic)
        ->group("With --synthetic");
  };
  FluxShapes& shapes = job.shapes;
  add("--val-samples", job.val_samples, "Rounded up to a multiple of 8")->check(count);
  add("--seed", job.seed, "Decides the samples")->capture_default_str();
  for (CLI::Option* option :
       {add("--latent-size", shapes.latent_size, "Height and width; a token is 2 × 2 of them"),
        add("--latent-channels", shapes.latent_channels, "A quarter of the model's in_channels"),
        add("--text-tokens", shapes.text_tokens, "Tokens in a prompt's encoding"),
        add("--text-width", shapes.text_width, "The model's joint_attention_dim"),
        add("--pooled-width", shapes.pooled_width, "The model's pooled_projection_dim")}) {
    option->check(size)->capture_default_str();
  }
  return synthetic;
}

}  // namespace
}  // namespace lockstep::flux_data

namespace lockstep {

void add_prepare_flux_command(CLI::App& prepare) {
  CLI::App* command =
      prepare.add_subcommand("flux", "Make indexed WebDataset shards of Flux's Arrow files");
  command->footer(
      "Examples:\n"
      "  lockstep prepare flux --synthetic 1024 -o data/flux\n"
      "  lockstep prepare flux flux-1-coco-preprocessed.uri -o data/flux\n"
      "  lockstep prepare flux mlperf_flux1.yaml pipeline.max_workers=8 --split val -o data/flux");
  const auto flags = std::make_shared<flux_data::Flags>();
  command->add_option("-o,--output,--output-dir", flags->output, "The folder to fill");
  command->add_flag("--json", flags->json, "Print the result as JSON");
  CLI::Option* synthetic = flux_data::add_synthetic_flags(*command, flags->synthetic);
  for (CLI::Option* option :
       {command->add_option("SOURCE", flags->words,
                            "Manifests (.uri or .md5, a path or a web address) and folders of "
                            "Arrow files; or Primus' ingest YAML, then key=value"),
        command
            ->add_option("--split", flags->split, "The source's split; of a YAML, the one to make")
            ->check(CLI::IsMember({"train", "val"})),
        command
            ->add_option("--max-files", flags->max_files, "Only the first Arrow files of a split")
            ->check(CLI::PositiveNumber),
        command->add_option("--retries", flags->retries, "Further tries at a download")
            ->check(CLI::Range(0, 1000))
            ->capture_default_str(),
        command->add_option("--retry-seconds", flags->retry_seconds, "The first pause; it doubles")
            ->check(CLI::Range(0.0, 60.0))
            ->capture_default_str(),
        command->add_flag("--dry-run", flags->dry_run,
                          "Print what comes from where; fetch nothing")}) {
    option->excludes(synthetic);
  }
  command->callback([flags] { flux_data::prepare(*flags); });
}

}  // namespace lockstep
