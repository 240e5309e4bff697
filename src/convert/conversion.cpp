#include "convert/conversion.h"

#include <ATen/ATen.h>

#include <filesystem>
#include <memory>
#include <variant>

#include "base/error.h"
#include "convert/adapter.h"
#include "convert/dtypes.h"
#include "convert/megatron/writers.h"
#include "convert/model_writer.h"
#include "convert/open_model.h"
#include "convert/partial_folder.h"
#include "formats/hub.h"
#include "models/flux/folder.h"

namespace lockstep {
namespace {

/// Reports progress, and refuses a cast that overflows.
class WatchedWeights final : public WeightReader {
 public:
  WatchedWeights(WeightReader& source, Workload workload, const ProgressListener& listener)
      : source_(source), workload_(workload), listener_(listener) {}

  void read(const ParamSpec& spec, const Box& box, const at::Tensor& into) override {
    source_.read(spec, box, into);
    if (into.scalar_type() == at::kHalf && !into.sum(at::kFloat).isfinite().item<bool>()) {
      refuse_overflow(spec, box, into);
    }
    elements_read_ += box.elements();
    if (!listener_) return;
    listener_(static_cast<double>(elements_read_) / static_cast<double>(workload_.elements),
              workload_.bytes);
  }

 private:
  void refuse_overflow(const ParamSpec& spec, const Box& box, const at::Tensor& cast) {
    const at::Tensor values = at::empty(cast.sizes(), at::kFloat);
    source_.read(spec, box, values);
    if (at::equal(values.isinf(), cast.isinf())) return;
    throw Error("{} has values as large as {:g}, which fp16 cannot hold; use --dtype bf16",
                spec.name, values.nan_to_num(0, 0, 0).abs().max().item<float>());
  }

  WeightReader& source_;
  Workload workload_;
  const ProgressListener& listener_;
  int64_t elements_read_ = 0;
};

bool is_megatron(ModelFormat format) {
  return format == ModelFormat::megatron || format == ModelFormat::megatron_legacy;
}

void require_flags_apply(const ConversionRequest& request) {
  const auto [tensor, pipeline, chunks, expert] = request.layout;
  const bool has_layout = tensor > 1 || pipeline > 1 || chunks > 1 || expert > 1 || request.layers;
  if (has_layout && !is_megatron(request.format)) {
    throw InputError(
        "--tp, --pp, --chunks, --ep and --transformer-impl describe a Megatron destination, and "
        "--to {} has no layout; a source's is read from its files",
        name_of(request.format));
  }
  if (request.dtype == at::kFloat8_e4m3fn && request.format != ModelFormat::hugging_face) {
    throw InputError("--dtype fp8 needs --to hf: --to {} has no place for the scales",
                     name_of(request.format));
  }
  if (request.dtype && request.format == ModelFormat::lockstep) {
    throw InputError("--dtype has no effect with --to lockstep, whose weights are always fp32");
  }
  const std::optional<Path>& tokenizer = request.tokenizer;
  if (tokenizer && !(std::filesystem::is_directory(*tokenizer) && has_tokenizer(*tokenizer))) {
    throw InputError(
        "--tokenizer {} is not a folder with a tokenizer.json or other tokenizer files",
        tokenizer->string());
  }
}

/// `kind` is what the source is, in place of a language model.
void require_plain_conversion(const ConversionRequest& request, std::string_view kind) {
  if (is_megatron(request.format)) {
    throw InputError("{} is {}, which has no Megatron layout here; use --to hf", request.source,
                     kind);
  }
  if (request.adapter || request.tokenizer || request.dtype == at::kFloat8_e4m3fn) {
    throw InputError(
        "{} is {}, for which --adapter, --tokenizer and --dtype fp8 are not implemented; leave "
        "them out",
        request.source, kind);
  }
}

ModelSource source_to_convert(const ConversionRequest& request) {
  const bool is_local = std::filesystem::exists(request.source);
  if (is_local && !std::filesystem::is_directory(request.source)) {
    throw InputError("{} is a file; name the folder of the model or checkpoint", request.source);
  }
  const Path folder = is_local ? Path(request.source) : fetch_from_hub(request.source);
  const Path trained_on = request.adapter.value_or("") / kBaseConfigFile;
  const bool has_own_base = !request.config && request.adapter && exists(trained_on);
  return with_config(require_model(folder), has_own_base ? trained_on : request.config);
}

ModelFiles files_to_write(OpenModel& model, const ConversionRequest& request) {
  std::vector<Path> folders{*model.source().companions};
  if (request.tokenizer) folders.push_back(*request.tokenizer);
  ModelFiles files{.config = model.description().exported_config,
                   .names = model.names(),
                   .companions = read_companions(folders),
                   .carried = model.weights().carried()};
  choose_dtypes(model, request.dtype, files);
  if (model.is_flux()) flux::add_diffusers_index(files, model.declarations());
  return files;
}

std::unique_ptr<ModelWriter> writer_for(const ConversionRequest& request, const OpenModel& model,
                                        const ModelFiles& files) {
  const Declarations& declarations = model.declarations();
  if (request.format == ModelFormat::hugging_face) return hugging_face_writer(declarations, files);
  if (request.format == ModelFormat::lockstep) return checkpoint_writer(declarations, files);
  const ModelConfig& config = model.description().config;
  const bool is_legacy = request.format == ModelFormat::megatron_legacy;
  // Megatron's local layers can run only grouped attention.
  const bool defaults_to_local =
      !is_legacy && std::holds_alternative<GroupedAttentionConfig>(config.layers.front().attention);
  const MegatronTarget target{
      .format = is_legacy ? MegatronFormat::legacy : MegatronFormat::torch_dist,
      .layers = request.layers.value_or(defaults_to_local ? MegatronLayers::local
                                                          : MegatronLayers::transformer_engine),
      .layout = request.layout};
  return megatron_writer(declarations, config, files, target);
}

std::optional<Path> adapter_to_merge(OpenModel& model, const ConversionRequest& request) {
  if (!model.has_own_adapter()) return request.adapter;
  if (!request.adapter) return model.own_adapter();
  throw InputError("{} is from a run with LoRA, whose own adapters are merged; leave out --adapter",
                   request.source);
}

void require_balanced(const Account& account) {
  int64_t sum = account.weights + account.scales + account.copies + account.carried;
  for (const auto& [kind, count] : account.left_out) sum += count;
  if (sum == account.entries) return;
  throw Error("the source has {} entries, but {} are accounted for; this is a fault in Lockstep",
              account.entries, sum);
}

}  // namespace

ConversionReport convert_model(const ConversionRequest& request, const ProgressListener& listener) {
  require_flags_apply(request);
  OpenModel model(source_to_convert(request));
  if (model.is_flux()) require_plain_conversion(request, "a Flux model");
  if (model.is_draft()) require_plain_conversion(request, "a draft");
  PartialFolder partial(request.destination);
  StoredWeights& stored = model.weights();
  require_balanced(stored.account());

  std::optional<MergedWeights> merged;
  if (const std::optional<Path> adapter = adapter_to_merge(model, request)) {
    merged.emplace(stored, *adapter, model.declarations(), model.names());
  }
  const ModelFiles files = files_to_write(model, request);
  const std::unique_ptr<ModelWriter> writer = writer_for(request, model, files);
  const Workload workload = writer->workload();
  partial.require_room(workload.bytes);
  WatchedWeights weights(merged ? static_cast<WeightReader&>(*merged) : stored, workload, listener);
  writer->write(partial.path(), weights);
  const bool has_a_tokenizer = has_tokenizer(partial.path());
  partial.publish();
  Findings findings = model.findings();
  warn_of_quantised(files.carried, {.place = {request.source}}, findings);
  return {.family = model.family(),
          .source = model.is_flux() ? *model.source().companions : *model.source().weights,
          .destination = request.destination,
          .format = request.format,
          .layout = writer->layout(),
          .bytes = workload.bytes,
          .account = stored.account(),
          .adapter_tensors = merged ? merged->merged_tensors() : 0,
          .has_tokenizer = has_a_tokenizer,
          .findings = std::move(findings)};
}

}  // namespace lockstep
