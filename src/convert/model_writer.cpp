#include "convert/model_writer.h"

#include <utility>

#include "base/checksum.h"
#include "plan/mesh.h"
#include "weights/folder_writer.h"
#include "weights/manifest.h"
#include "weights/shards.h"

namespace lockstep {
namespace {

class HuggingFaceWriter final : public ModelWriter {
 public:
  HuggingFaceWriter(const Declarations& model, const ModelFiles& files) : writer_(model, files) {}

  Workload workload() const override { return {writer_.bytes(), writer_.elements_to_read()}; }

  void write(const Path& folder, WeightReader& reader) const override {
    for (int64_t index = 0; index < writer_.weight_files(); ++index) {
      writer_.write_weights(folder, index, reader);
    }
    writer_.write_texts(folder);
  }

 private:
  FolderWriter writer_;
};

class FirstCheckpointWriter final : public ModelWriter {
 public:
  FirstCheckpointWriter(const Declarations& model, const ModelFiles& files)
      : model_(model), files_(files) {}

  Workload workload() const override {
    Workload total{.bytes = bytes_of(files_.carried)};
    for (const ParamSpec& spec : model_.params) {
      total.bytes += bytes_of(spec.elements(), master_dtype(spec));
      total.elements += spec.elements();
    }
    return total;
  }

  void write(const Path& folder, WeightReader& reader) const override {
    Manifest manifest{.layout = to_json(Layout{}),
                      .recipe = Json::object(),
                      .files = {write_whole_shard(folder, model_, reader)}};
    if (auto file = write_carried(folder, files_.carried, 0)) {
      manifest.files.push_back(std::move(*file));
    }
    for (const auto& [name, text] : model_texts(files_.config, files_.companions)) {
      write_atomically(folder / name, text);
      manifest.files.push_back({name, std::ssize(text), checksum(text)});
    }
    for (const ParamSpec& spec : model_.params) {
      manifest.params.push_back({.name = spec.name,
                                 .shape = spec.shape,
                                 .source_dtype = files_.dtype(spec),
                                 .slots = {std::string(kWeightSlot)},
                                 .boxes = {{.rank = 0, .box = spec.whole()}}});
    }
    write_manifest(folder, manifest);
  }

 private:
  const Declarations& model_;
  const ModelFiles& files_;
};

}  // namespace

std::unique_ptr<ModelWriter> hugging_face_writer(const Declarations& model,
                                                 const ModelFiles& files) {
  return std::make_unique<HuggingFaceWriter>(model, files);
}

std::unique_ptr<ModelWriter> checkpoint_writer(const Declarations& model, const ModelFiles& files) {
  return std::make_unique<FirstCheckpointWriter>(model, files);
}

int64_t bytes_of(int64_t elements, at::ScalarType dtype) {
  return elements * static_cast<int64_t>(c10::elementSize(dtype));
}

int64_t bytes_of(const Carried& carried) {
  int64_t bytes = 0;
  for (const CarriedTensor& tensor : carried) {
    bytes += bytes_of(c10::multiply_integers(tensor.info.shape), tensor.info.dtype);
  }
  return bytes;
}

}  // namespace lockstep
