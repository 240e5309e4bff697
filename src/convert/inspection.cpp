#include "convert/inspection.h"

#include <filesystem>
#include <set>

#include "base/error.h"
#include "convert/conversion.h"
#include "convert/open_model.h"
#include "data/prepared.h"
#include "formats/indexed_tokens.h"
#include "models/flux/folder.h"
#include "weights/checkpoint.h"
#include "weights/folder_files.h"
#include "weights/megatron/files.h"
#include "weights/peft_config.h"

namespace lockstep {
namespace {

void add_count(Inspection& inspection, const char* what, int64_t count) {
  inspection.counts[what] = inspection.counts.value(what, int64_t{0}) + count;
}

void count_file(Inspection& inspection, const Path& file) {
  add_count(inspection, "files", 1);
  add_count(inspection, "bytes", static_cast<int64_t>(std::filesystem::file_size(file)));
}

void count_tensor(Inspection& inspection, at::ScalarType dtype, const Shape& shape) {
  add_count(inspection, "tensors", 1);
  DtypeCount& count = inspection.dtypes[std::string(dtype_name(dtype))];
  ++count.tensors;
  count.elements += c10::multiply_integers(shape);
}

void survey_safetensors(const std::deque<SafetensorsFile>& files, const Path& folder,
                        Inspection& inspection) {
  inspection.checked = "headers and sizes (safetensors has no checksums)";
  std::map<std::string, const TensorInfo*> tensors;
  for (const SafetensorsFile& file : files) {
    count_file(inspection, file.path());
    for (const TensorInfo& info : file.tensors()) tensors[info.name] = &info;
  }
  const FindTensor find = [&](const std::string& name) {
    return tensors.contains(name) ? tensors.at(name) : nullptr;
  };
  for (const auto& [name, info] : tensors) count_tensor(inspection, info->dtype, info->shape);
  const BlockSize block = quantised_settings(folder).fp8_block;
  for (const auto& [name, info] : tensors) {
    if (const auto found = quantisation_of(*info, find, block)) {
      ++inspection.quantisation[std::string(found->format)];
    }
  }
}

void survey_one_file(const Path& file, Inspection& inspection) {
  std::deque<SafetensorsFile> files;
  files.emplace_back(file);
  survey_safetensors(files, file.parent_path(), inspection);
}

void survey_checkpoint(const Path& folder, Inspection& inspection) {
  inspection.checked = "sizes and checksums";
  const Checkpoint checkpoint(folder);
  const Manifest& manifest = checkpoint.manifest();
  inspection.layout = manifest.layout;
  inspection.counts["step"] = manifest.progress.step;
  for (const SavedParam& param : manifest.params) {
    count_tensor(inspection, at::isFloatingType(param.source_dtype) ? at::kFloat : at::kLong,
                 param.shape);
    if (param.slots.size() > 1) {
      inspection.other_state[kOptimizerState] += std::ssize(param.slots) - 1;
    }
  }
  for (const SavedFile& file : manifest.files) {
    if (const auto fault = content_fault(folder, file)) throw damaged_checkpoint(folder, *fault);
    count_file(inspection, folder / file.name);
  }
  for (const CarriedTensor& tensor : checkpoint.carried()) {
    count_tensor(inspection, tensor.info.dtype, tensor.info.shape);
  }
}

void survey_megatron(const Path& iteration, Inspection& inspection) {
  inspection.checked = "sizes, and the weights' CRCs";
  const MegatronFiles files = open_megatron(iteration);
  inspection.layout = files.known_layout;
  inspection.other_state = files.left_out;
  for (const MappedFile& file : files.files) count_file(inspection, file.path());
  std::set<const std::byte*> verified;
  for (const auto& [key, entry] : files.tensors) {
    const bool is_legacy = files.format == MegatronFormat::legacy;
    if (!is_legacy) count_tensor(inspection, entry.dtype, entry.shape);
    for (const MegatronShard& shard : entry.shards) {
      if (is_legacy) count_tensor(inspection, shard.dtype, shard.shape);
      const ZipMember storage = open_shard(shard).storage;
      if (verified.insert(storage.bytes.data()).second) verify_storage(*shard.file, storage);
      shard.file->release_pages();
    }
  }
}

void fit_to_config(const ModelSource& source, Inspection& inspection) {
  std::optional<OpenModel> model;
  try {
    model.emplace(source);
  } catch (const InputError& error) {
    inspection.unchecked = error.what();
    return;
  }
  inspection.family = model->family();
  inspection.account = model->weights().account();
  // Read as a model's, a draft's config would describe tensors that the draft does not have.
  if (!model->is_draft()) {
    inspection.config = from_json(model->description().exported_config, source.config.origin);
  }
  inspection.checked += "; every tensor against the config";
  const Declarations& declared = model->declarations();
  add_count(inspection, "parameters", declared.carried_elements);
  for (const ParamSpec& spec : declared.params) {
    add_count(inspection, spec.kind == ParamKind::buffer ? "buffers" : "parameters",
              spec.elements());
  }
}

ModelFormat format_of(const ModelSource& source) {
  if (source.kind == ModelSource::Kind::checkpoint) return ModelFormat::lockstep;
  if (source.kind != ModelSource::Kind::megatron) return ModelFormat::hugging_face;
  const bool is_legacy = megatron_format(*source.weights) == MegatronFormat::legacy;
  return is_legacy ? ModelFormat::megatron_legacy : ModelFormat::megatron;
}

void survey_model(const ModelSource& found, const std::optional<Path>& config,
                  Inspection& inspection) {
  const Path& folder = *found.weights;
  inspection.path = found.kind == ModelSource::Kind::folder ? *found.companions : folder;
  inspection.format = name_of(format_of(found));
  const ModelSource source = with_config(found, config);
  const Node* type = source.config.find_value("model_type");
  if (type != nullptr && type->scalar.is_string()) inspection.family = type->scalar;
  switch (source.kind) {
    case ModelSource::Kind::checkpoint: survey_checkpoint(folder, inspection); break;
    case ModelSource::Kind::megatron: survey_megatron(folder, inspection); break;
    default: survey_safetensors(open_weight_files(folder), folder, inspection);
  }
  fit_to_config(source, inspection);
}

void survey_tokens(const IndexedTokens& tokens, Inspection& inspection) {
  inspection.checked = "the index against the size of the tokens' file";
  count_file(inspection, bin_file(tokens.prefix()));
  count_file(inspection, idx_file(tokens.prefix()));
  add_count(inspection, "documents", tokens.documents());
  add_count(inspection, "sequences", tokens.sequences());
  add_count(inspection, "tokens", tokens.tokens());
}

void survey_prepared(const Path& folder, Inspection& inspection) {
  const data::PreparedData prepared(folder);
  survey_tokens(prepared.tokens(), inspection);
  const data::Manifest& manifest = prepared.manifest();
  add_count(inspection, "labelled_tokens", manifest.tokens - manifest.unlabelled_tokens);
  add_count(inspection, "largest_id", manifest.largest_id.id);
  if (!manifest.tokenizer.empty()) inspection.layout["tokenizer"] = manifest.tokenizer;
}

std::optional<Path> indexed_prefix(const Path& path) {
  const bool names_file = path.extension() == ".bin" || path.extension() == ".idx";
  const Path prefix = names_file ? Path(path).replace_extension() : path;
  const bool has_either =
      std::filesystem::exists(idx_file(prefix)) || std::filesystem::exists(bin_file(prefix));
  return has_either && !std::filesystem::is_directory(path) ? std::optional(prefix) : std::nullopt;
}

/// False if the path is none of these.
bool survey(const Path& path, const std::optional<Path>& config, Inspection& inspection) {
  if (data::is_prepared_folder(path)) {
    inspection.format = "prepared";
    survey_prepared(path, inspection);
  } else if (const std::optional<Path> prefix = indexed_prefix(path)) {
    inspection.format = "indexed-tokens";
    survey_tokens(IndexedTokens(*prefix), inspection);
  } else if (path.extension() == ".safetensors" && std::filesystem::is_regular_file(path)) {
    inspection.format = "safetensors";
    survey_one_file(path, inspection);
  } else if (const std::optional<ModelSource> source = flux::find_transformer(path)) {
    survey_model(*source, config, inspection);
  } else if (std::filesystem::exists(path / kAdapterWeightsFile)) {
    inspection.format = "peft-adapter";
    survey_one_file(path / kAdapterWeightsFile, inspection);
  } else {
    return false;
  }
  return true;
}

}  // namespace

std::optional<Inspection> inspect_files(const Path& path, const std::optional<Path>& config) {
  // A config that cannot be read is the caller's mistake, and no fault of the files.
  if (config) read_chosen_config(*config);
  Inspection inspection{.path = path};
  try {
    if (!survey(path, config, inspection)) return std::nullopt;
  } catch (const InputError& error) {
    if (inspection.format.empty()) throw;
    inspection.fault = error.what();
  }
  return inspection;
}

}  // namespace lockstep
