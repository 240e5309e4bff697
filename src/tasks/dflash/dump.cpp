#include "tasks/dflash/dump.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "base/checksum.h"
#include "base/error.h"
#include "base/file_checksum.h"
#include "base/json_text.h"
#include "base/text.h"
#include "engine/run_record.h"
#include "formats/safetensors.h"
#include "recipe/resolved.h"

namespace lockstep::dflash {
namespace {

constexpr int kDumpVersion = 1;
constexpr const char* kDumpManifest = "states.json";

const char* split_name(Purpose split) { return split == Purpose::training ? "train" : "eval"; }

Path sample_file(const Path& dump, Purpose split, int64_t number) {
  constexpr int64_t kFilesOfAFolder = 1000;
  return dump / split_name(split) / fmt::format("{:05}", number / kFilesOfAFolder) /
         fmt::format("{:08}.safetensors", number);
}

/// The settings that decide which tokens a dump holds.
Json data_settings(const Recipe& recipe) {
  Json settings = to_json(recipe).at("data");
  settings.erase("shuffle");
  settings.erase("pack");
  return settings;
}

/// By path, for the data files that are at hand. A run on a dump does not tokenise them.
Json stamps_of_sources(const Recipe& recipe) {
  Json stamps = Json::object();
  for (const std::vector<DataSource>& sources : {recipe.data.train, recipe.data.eval.sources}) {
    for (const DataSource& source : sources) {
      std::error_code absent;
      if (!is_regular_file(Path(source.path), absent)) continue;
      stamps[source.path] =
          fmt::format("{} {}", file_size(Path(source.path)), as_hex(sampled_checksum(source.path)));
    }
  }
  return stamps;
}

bool have_other_tokens(const Json& one, const Json& other) {
  for (const char* use : {"train", "eval"}) {
    for (const char* field : {"checksum", "whole_checksum"}) {
      const std::string ours = joined_checksums(one, use, field);
      const std::string theirs = joined_checksums(other, use, field);
      if (!ours.empty() && !theirs.empty() && ours != theirs) return true;
    }
  }
  return false;
}

int64_t checksum_of(std::initializer_list<at::Tensor> tensors) {
  RunningChecksum sum;
  for (const at::Tensor& tensor : tensors) {
    sum.add({static_cast<const std::byte*>(tensor.const_data_ptr()), tensor.nbytes()});
  }
  return static_cast<int64_t>(sum.value());
}

InputError damaged_sample(const Path& file) {
  return InputError("{} is damaged; remove it, and run `lockstep prepare states` again",
                    file.string());
}

Sample read_sample(const Path& path) {
  const SafetensorsFile file(path);
  const at::Tensor ids = file.view("ids");
  const at::Tensor mask = file.view("is_target");
  if (ids.scalar_type() != at::kLong || mask.scalar_type() != at::kBool || ids.dim() != 1 ||
      mask.sizes() != ids.sizes()) {
    throw damaged_sample(path);
  }
  const auto* first_id = ids.const_data_ptr<int64_t>();
  const auto* first_flag = static_cast<const uint8_t*>(mask.const_data_ptr());
  return {{first_id, first_id + ids.numel()},
          std::vector<bool>(first_flag, first_flag + mask.numel()),
          path};
}

at::Tensor read_planes(const Sample& sample, const StateOrigin& origin) {
  const SafetensorsFile file(sample.file);
  const at::Tensor ids = file.view("ids");
  const at::Tensor states = file.view("states");
  const at::Tensor stored = file.view("checksum");
  const Shape shape{ids.numel(), std::ssize(origin.capture_layers), origin.target.width};
  if (states.sizes() != shape || stored.numel() != 1 ||
      stored.item<int64_t>() != checksum_of({ids, states, file.view("is_target")})) {
    throw damaged_sample(sample.file);
  }
  return states.narrow(0, 0, std::ssize(sample.ids)).clone();
}

class DumpedSamples final : public Samples {
 public:
  DumpedSamples(const Recipe& recipe, Purpose split, int64_t size, int64_t vocabulary)
      : folder_(*recipe.draft.dump),
        split_(split),
        size_(size),
        seq_length_(recipe.data.seq_length),
        vocabulary_(vocabulary) {
    for (int64_t number = 0; number < size; ++number) {
      const Path file = sample_file(folder_, split, number);
      if (exists(file)) continue;
      throw InputError(
          "the dump is incomplete: {} is missing; run `lockstep prepare states` again, which goes "
          "on where it stopped",
          file.string());
    }
  }

  int64_t size() const override { return size_; }

  Sample at(int64_t number) const override {
    Sample sample = read_sample(sample_file(folder_, split_, number));
    sample.ids.resize(std::min(std::ssize(sample.ids), seq_length_));
    sample.is_target.resize(sample.ids.size());
    check_tokens(sample, vocabulary_);
    return sample;
  }

 private:
  Path folder_;
  Purpose split_;
  int64_t size_;
  int64_t seq_length_;
  int64_t vocabulary_;
};

Json read_dump_manifest(const Path& file) {
  const Json manifest = to_json(read_json_file(file));
  const Json version = manifest.is_object() ? manifest.value("version", Json()) : Json();
  if (version != kDumpVersion) {
    throw InputError("{} has version {}, but this Lockstep reads version {}; use a newer one",
                     file.string(), version.dump(), kDumpVersion);
  }
  for (const char* key : {"/samples/train", "/samples/eval", "/origin", "/settings", "/report"}) {
    if (manifest.contains(Json::json_pointer(key))) continue;
    throw InputError("{} lacks {}; make the dump again, in another folder", file.string(), key);
  }
  return manifest;
}

void compare_data_settings(const Recipe& recipe, const Json& dumped, Findings& findings) {
  const Json wanted = data_settings(recipe);
  for (const auto& [name, value] : wanted.items()) {
    const std::string key = "data." + name;
    const Json before = dumped.value(name, Json());
    const bool is_cut_shorter = name == "seq_length" && value < before;
    if (!recipe.is_set(key) || value == before || is_cut_shorter) continue;
    findings.warning("dump-differs", recipe.origin(key),
                     fmt::format("is {}, but the run reads only {}, which was made with {}; to "
                                 "follow it, make another dump",
                                 value.dump(), *recipe.draft.dump, before.dump()));
  }
}

void compare_data_files(const Recipe& recipe, const Json& dumped, Findings& findings) {
  const Json stamps = stamps_of_sources(recipe);
  for (const auto& [path, stamp] : stamps.items()) {
    if (!dumped.contains(path) || dumped[path] == stamp) continue;
    findings.warning("dump-differs", recipe.origin("draft.dump"),
                     fmt::format("{} has changed since this dump was made, and the run reads only "
                                 "the dump; to follow the file, make another",
                                 path));
  }
}

Dump open_own_dump(const Recipe& recipe, const DraftTarget& target, Findings& findings) {
  const Path file = Path(*recipe.draft.dump) / kDumpManifest;
  const Json manifest = read_dump_manifest(file);
  const StateOrigin origin = state_origin_from(manifest.at("origin"), file.string());
  try {
    verify_origin(origin, origin_of(target, recipe), *recipe.draft.dump);
  } catch (const Error& mismatch) {
    throw InputError("{}", mismatch.what());
  }
  compare_data_settings(recipe, manifest.at("settings"), findings);
  compare_data_files(recipe, manifest.value("files", Json()), findings);
  if (manifest.value("precision", Json()) == "bf16" && recipe.precision == Precision::fp32) {
    findings.warning("dump-differs", recipe.origin("precision"),
                     fmt::format("is fp32, but the target ran in bf16 for {}; for states in fp32, "
                                 "make another dump",
                                 *recipe.draft.dump));
  }
  if (recipe.draft.dump_final_state) {
    findings.warning("no-effect", recipe.origin("draft.dump_final_state"),
                     "has no effect: this dump says it itself");
  }

  const auto samples = [&](Purpose split) -> std::shared_ptr<const Samples> {
    const int64_t size = manifest.at("samples").at(split_name(split));
    if (size <= 0) return nullptr;
    return std::make_shared<DumpedSamples>(recipe, split, size, origin.target.vocabulary);
  };
  return {.data = {samples(Purpose::training), samples(Purpose::evaluation), manifest.at("report")},
          .read_states = [origin](const Sample& sample) {
            return HiddenStates{read_planes(sample, origin), origin.final_state};
          }};
}

}  // namespace

void check_tokens(const Sample& sample, int64_t vocabulary) {
  for (const int64_t id : sample.ids) {
    if (id >= 0 && id < vocabulary) continue;
    throw InputError(
        "{} has the token {}, but the target's are 0 to {}; was it dumped from another model?",
        sample.file.string(), id, vocabulary - 1);
  }
}

Dump open_dump(const Recipe& recipe, const DraftTarget& target, Findings& findings) {
  try {
    const Path folder = *recipe.draft.dump;
    if (!is_directory(folder)) {
      throw InputError("{} is no folder; make it with `lockstep prepare states`", folder.string());
    }
    Dump dump = exists(folder / kDumpManifest) ? open_own_dump(recipe, target, findings)
                                               : open_pt_dump(recipe, target, findings);
    limit_samples(dump.data, recipe);
    return dump;
  } catch (const InputError& error) {
    throw DataError(recipe.origin("draft.dump"), error.what());
  }
}

DumpWriter::DumpWriter(const Recipe& recipe, const StateOrigin& origin, const Data& data)
    : folder_(*recipe.draft.dump) {
  const Json manifest{{"version", kDumpVersion},
                      {"origin", to_json(origin)},
                      {"precision", to_json(recipe).at("precision")},
                      {"samples",
                       {{"train", data.train ? data.train->size() : 0},
                        {"eval", data.eval ? data.eval->size() : 0}}},
                      {"settings", data_settings(recipe)},
                      {"files", stamps_of_sources(recipe)},
                      {"report", data.report}};
  create_directories(folder_);
  const FileLock lock(folder_ / ".lock");
  const Path file = folder_ / kDumpManifest;
  if (!exists(file)) {
    for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
      if (entry.path().filename().string().starts_with('.')) continue;
      throw InputError("{} is neither empty nor a dump of Lockstep's; choose another draft.dump",
                       folder_.string());
    }
    write_atomically(file, json_text(manifest, 2) + "\n");
  }
  Json stored = read_dump_manifest(file);
  stored["origin"].emplace("all", origin.target.all);  // A dump may lack this digest.
  for (const auto& [key, value] : manifest.items()) {
    if (key == "report" || key == "files" || stored.value(key, Json()) == value) continue;
    throw InputError(
        "{} holds a dump with the {} {}, but this one has {}; remove it, or choose another "
        "draft.dump",
        folder_.string(), key, stored.value(key, Json()).dump(), value.dump());
  }
  if (have_other_tokens(stored["report"], data.report)) {
    throw InputError(
        "{} holds a dump of other tokens than the data now has; remove it, or choose "
        "another draft.dump",
        folder_.string());
  }
}

bool DumpWriter::has(Purpose split, int64_t number, const Sample& sample) const {
  const Path file = sample_file(folder_, split, number);
  if (!exists(file)) return false;
  const Sample stored = read_sample(file);
  return stored.ids == sample.ids && stored.is_target == sample.is_target;
}

void DumpWriter::write(Purpose split, int64_t number, const Sample& sample,
                       const HiddenStates& states) const {
  const at::Tensor ids = at::tensor(sample.ids, at::kLong);
  const at::Tensor planes = states.planes.contiguous();
  const at::Tensor mask =
      at::tensor(std::vector<uint8_t>(sample.is_target.begin(), sample.is_target.end()))
          .to(at::kBool);
  const std::vector<std::pair<std::string, at::Tensor>> tensors{
      {"checksum", at::tensor(checksum_of({ids, planes, mask}))},
      {"ids", ids},
      {"states", planes},
      {"is_target", mask}};
  std::vector<TensorInfo> header;
  header.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors)
    header.push_back({name, tensor.scalar_type(), tensor.sizes().vec()});

  const Path file = sample_file(folder_, split, number);
  const Path partial = file.string() + ".partial";
  create_directories(file.parent_path());
  SafetensorsWriter writer(partial, header);
  for (const auto& [name, tensor] : tensors) writer.append(tensor);
  writer.finish();
  publish(partial, file);
}

}  // namespace lockstep::dflash
