#include "convert/conversion.h"

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <string>

#include "base/checksum.h"
#include "convert/difference.h"
#include "convert/inspection.h"
#include "convert/open_model.h"
#include "formats/dist_metadata.h"
#include "models/families/family.h"
#include "models/families/read_model.h"
#include "models/language_model.h"
#include "support/tiny_runs.h"
#include "weights/folder_writer.h"
#include "weights/initialise.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::EndsWith;
using testing::error_of;
using ::testing::HasSubstr;

/// Unlike initial weights, no two tensors are alike.
class DistinctWeights final : public WeightReader {
 public:
  void read(const ParamSpec& spec, const Box& box, const at::Tensor& into) override {
    ParamSpec drawn = spec;
    if (spec.storage != Storage::int64) drawn.init = NormalInit{1};
    InitialWeights(7).read(drawn, box, into);
  }
};

/// A tensor of every rank and width of dtype under the first prefix that the family carries.
Carried carried_under(const NameMap& names) {
  if (names.carried.empty()) return {};
  Carried carried;
  for (const at::Tensor& values :
       {at::randn({}), at::randn({0, 3}), at::randn({3, 5}).to(at::kFloat8_e4m3fn),
        at::randn({2, 3, 2, 1, 2}).to(at::kBFloat16)}) {
    const std::string name = fmt::format("{}{}", names.carried.front().written, carried.size());
    carried.push_back({{name, values.scalar_type(), values.sizes().vec()}, [=] { return values; }});
  }
  return carried;
}

class Conversion : public testing::TinyRuns {
 protected:
  /// Its matrices are bf16, and its vectors fp32.
  Path write_model(const std::string& family, const testing::Overrides& overrides = {}) {
    Findings findings;
    const Recipe recipe = recipe_of(family, overrides, findings);
    ModelDescription description = read_model(recipe, locate_model(recipe), findings).value();
    const Declarations model = LanguageModel(description.config, recipe).declarations();
    ModelFiles files{.config = description.exported_config,
                     .names = description.names,
                     .carried = carried_under(description.names)};
    for (const ParamSpec& spec : model.params) {
      if (!spec.is_vector() && spec.storage != Storage::int64)
        files.dtypes[spec.name] = at::kBFloat16;
    }
    const Path folder = new_folder();
    DistinctWeights weights;
    const FolderWriter writer(model, files);
    writer.write_weights(folder, 0, weights);
    writer.write_texts(folder);
    return folder;
  }

  Path new_folder() { return scratch / fmt::format("folder-{}", ++files_written); }

  Path converted(const Path& source, ModelFormat format, MegatronLayout layout = {},
                 std::optional<MegatronLayers> layers = std::nullopt) {
    double done = 0;
    const Path folder = new_folder();
    convert_model({.source = source,
                   .destination = folder,
                   .format = format,
                   .layout = layout,
                   .layers = layers},
                  [&](double share, int64_t /*bytes*/) { done = share; });
    EXPECT_EQ(done, 1);
    return folder;
  }

  void expect_round_trip(const Path& original, const Path& other) {
    const Path back = converted(other, ModelFormat::hugging_face);
    EXPECT_EQ(checksum(read_file(back / kWeightsFile)),
              checksum(read_file(original / kWeightsFile)));
  }

  /// Also expects that nothing is left.
  std::string complaint(ConversionRequest request, const ProgressListener& listener = {}) {
    request.destination = new_folder();
    std::string message = error_of([&] { convert_model(request, listener); });
    EXPECT_FALSE(fs::exists(request.destination));
    EXPECT_FALSE(fs::exists(request.destination.string() + ".partial"));
    return message;
  }

  void expect_damage(const Path& source, const std::string& words) {
    EXPECT_THAT(complaint({.source = source}), HasSubstr(words));
    EXPECT_THAT(inspect_files(source, std::nullopt)->fault.value_or("whole"), HasSubstr(words));
  }

  Path config_with(const Path& model, const Json& changes) {
    Json config = Json::parse(read_file(model / kConfigFile));
    config.update(changes);
    return scratch.write(fmt::format("config-{}.json", ++files_written), config.dump());
  }
};

TEST_F(Conversion, EveryFamilyComesBackBitForBitFromEveryFormatAndLayout) {
  for (const Family& family : families()) {
    const std::string name(family.model_type);
    SCOPED_TRACE(name);
    const Path original = write_model(name);
    const bool has_experts =
        read_file(original / kWeightsFile).find("experts") != std::string::npos;
    const int experts = has_experts ? 2 : 1;
    for (const ModelFormat format : {ModelFormat::megatron, ModelFormat::megatron_legacy}) {
      for (const MegatronLayout& layout :
           {MegatronLayout{}, {2, 2, 2, experts}, {1, 3, 1, 1}, {2, 1, 1, experts * experts}}) {
        SCOPED_TRACE(fmt::format("{} {}", name_of(format), to_json(layout).dump()));
        const auto layers =
            layout.pipeline == 1 ? MegatronLayers::local : MegatronLayers::transformer_engine;
        expect_round_trip(original, converted(original, format, layout, layers));
      }
    }
    expect_round_trip(original, converted(original, ModelFormat::lockstep));
  }
}

TEST_F(Conversion, TiedHeadsAndSharedKeysSurviveReshardingWithinMegatron) {
  for (const char* family : {"qwen2", "deepseek_v3"}) {
    const Path original = write_model(family, {"model.config.tie_word_embeddings=true"});
    const int tensor = family == std::string("qwen2") ? 4 : 2;
    const Path legacy = converted(original, ModelFormat::megatron_legacy, {tensor, 2, 1, 1});
    const Path dist = converted(legacy, ModelFormat::megatron, {2, 4, 1, 1});
    expect_round_trip(original, dist / kReleaseFolder);
    EXPECT_TRUE(compare_models(legacy, dist).are_equal());
  }
}

TEST_F(Conversion, UnusedPredictionLayersAreCarriedThroughEveryFormat) {
  const Path original = write_model("deepseek_v3");
  const Path dist = new_folder();
  const Account account =
      convert_model({.source = original,
                     .destination = dist,
                     .format = ModelFormat::megatron,
                     .config = config_with(original, {{"num_nextn_predict_layers", 0}})})
          .account;
  EXPECT_GT(account.carried, 30);
  const Path legacy = converted(dist, ModelFormat::megatron_legacy, {2, 2, 1, 2});
  const Path back = converted(converted(legacy, ModelFormat::lockstep), ModelFormat::hugging_face);
  const SafetensorsFile before(original / kWeightsFile);
  const SafetensorsFile after(back / kWeightsFile);
  ASSERT_EQ(before.tensors().size(), after.tensors().size());
  for (const TensorInfo& info : before.tensors()) {
    EXPECT_TRUE(same_bits(before.view(info.name), after.view(info.name))) << info.name;
  }
}

TEST_F(Conversion, AWeightWithoutAPlaceIsAnError) {
  const Path original = write_model("deepseek_v3");
  for (const ModelFormat format : {ModelFormat::megatron, ModelFormat::megatron_legacy}) {
    const Path source = converted(original, format, {2, 2, 1, 2});
    const auto complaint_with = [&](const Json& changes) {
      return complaint({.source = source, .config = config_with(original, changes)});
    };
    EXPECT_THAT(complaint_with({{"num_nextn_predict_layers", 0}}),
                AllOf(HasSubstr("no place"), HasSubstr("mtp.layers.0."), HasSubstr("--config")));
    EXPECT_THAT(complaint_with({{"num_hidden_layers", 3}}), HasSubstr("decoder.layers.3."));
    EXPECT_THAT(complaint_with({{"num_hidden_layers", 5}}), HasSubstr("missing tensors"));
    EXPECT_THAT(complaint_with({{"moe_intermediate_size", 12}}), HasSubstr("another shape"));
    EXPECT_THAT(complaint_with({{"num_local_experts", 4}}), HasSubstr("do not fit"));
  }
}

TEST_F(Conversion, AHeadThatWasTrainedApartIsNotTied) {
  const Path original = write_model("llama");
  const Path config = config_with(original, {{"tie_word_embeddings", true}});
  for (const ModelFormat format : {ModelFormat::megatron, ModelFormat::megatron_legacy}) {
    EXPECT_THAT(complaint({.source = converted(original, format), .config = config}),
                HasSubstr("the output layer differs from the embedding"));
  }
}

// A recipe's tensor plan can keep a block whole.
TEST_F(Conversion, ReadingDoesNotDependOnHowLockstepSplitsAParameter) {
  const Path original = write_model("qwen2");
  OpenModel plain(with_config(require_weights(original), std::nullopt));
  Declarations unsplit = plain.declarations();
  for (ParamSpec& spec : unsplit.params) spec.split = {};
  const Path legacy = converted(original, ModelFormat::megatron_legacy, {.tensor = 2});
  const auto weights = open_weights(require_weights(legacy), unsplit, plain.names());
  for (const ParamSpec& spec : unsplit.params) {
    const at::Tensor both = at::empty({2, spec.rows(), spec.columns()});
    plain.weights().read(spec, spec.whole(), both[0]);
    weights->read(spec, spec.whole(), both[1]);
    EXPECT_TRUE(at::equal(both[0], both[1])) << spec.name;
  }
}

TEST_F(Conversion, OnlyPaddingIsTrimmedFromAVocabulary) {
  const Path original = write_model("llama", {"model.config.vocab_size=300"});
  const Path dist = converted(original, ModelFormat::megatron);
  EXPECT_EQ(convert_model({.source = dist, .destination = new_folder()}).account.padding_rows,
            2 * (384 - 300));
  const Path smaller = config_with(original, {{"vocab_size", 256}});
  EXPECT_THAT(complaint({.source = dist, .config = smaller}), HasSubstr("config.json says 300"));
  // Megatron's own checkpoints have no config.
  std::filesystem::remove(dist / "config.json");
  EXPECT_THAT(complaint({.source = dist, .config = smaller}),
              HasSubstr("word_embeddings.weight is [384, 16]"));
}

TEST_F(Conversion, ALayoutThatMegatronCannotRunIsRefusedWithThoseThatItCan) {
  const Path source = write_model("mixtral");
  const auto complaint_at = [&](MegatronLayout layout) {
    return complaint({.source = source, .format = ModelFormat::megatron, .layout = layout});
  };
  EXPECT_THAT(complaint_at({3, 1, 1, 3}),
              AllOf(HasSubstr("--tp 3"), HasSubstr("--ep 3"), EndsWith("one of 1, 2, 4")));
  EXPECT_THAT(complaint_at({1, 4, 2, 1}), HasSubstr("more stages than the 4 layers"));
  EXPECT_THAT(complaint_at({1, 1, 2, 1}), HasSubstr("needs a pipeline"));
  EXPECT_THAT(complaint({.source = source, .layout = {.tensor = 2}}), HasSubstr("has no layout"));
}

void change_byte(const Path& file, size_t place) {
  std::string content = read_file(file);
  content.at(place) = static_cast<char>(~content.at(place));
  write_atomically(file, content);
}

TEST_F(Conversion, DamagedDistFilesAreNamed) {
  const Path original = write_model("mixtral");
  const auto after = [&](const std::function<void(const Path&)>& damage) {
    const Path source = converted(original, ModelFormat::megatron, {2, 1, 1, 1});
    damage(source / kReleaseFolder);
    return source;
  };
  const auto with_chunks = [&](const std::function<void(std::vector<DistChunk>&)>& change) {
    return after([&](const Path& folder) {
      DistMetadata metadata = parse_dist_metadata(MappedFile(folder / ".metadata").bytes());
      change(metadata.tensors.at("output_layer.weight").chunks);
      write_atomically(folder / ".metadata", dump_dist_metadata(metadata));
    });
  };
  expect_damage(after([](const Path& in) { fs::remove(in / "__1_0.distcp"); }), "__1_0.distcp");
  expect_damage(after([](const Path& in) { fs::remove(in / ".metadata"); }), "hidden file");
  expect_damage(after([](const Path& in) { fs::resize_file(in / "__1_0.distcp", 9000); }),
                "truncated");
  expect_damage(after([](const Path& in) { fs::resize_file(in / ".metadata", 9000); }),
                "truncated");
  expect_damage(after([](const Path& in) { change_byte(in / "__0_0.distcp", 4000); }), "CRC");
  expect_damage(with_chunks([](auto& chunks) { chunks[0].place.file = "../config.json"; }),
                "outside");
  expect_damage(with_chunks([&](auto& chunks) { chunks[0].place.file = data; }), "outside");
  expect_damage(with_chunks([](auto& chunks) { chunks[0].place.length = 1LL << 62; }), "truncated");
  expect_damage(with_chunks([](auto& chunks) { chunks.pop_back(); }), "do not make up");
  expect_damage(with_chunks([](auto& chunks) { chunks[1].offsets[0] = 1; }), "do not cover");
}

TEST_F(Conversion, DamagedLegacyFilesAreNamed) {
  const Path original = write_model("mixtral");
  const auto after = [&](const std::function<void(const Path&)>& damage) {
    const Path source = converted(original, ModelFormat::megatron_legacy, {2, 2, 1, 2});
    damage(source / kReleaseFolder / "mp_rank_01_001_001" / kLegacyFile);
    return source;
  };
  expect_damage(after([](const Path& file) { fs::remove_all(file.parent_path()); }), "01_001_001");
  expect_damage(after([](const Path& file) { fs::remove(file); }), "No such file");
  expect_damage(after([](const Path& file) { fs::resize_file(file, 5000); }), "truncated");
  expect_damage(after([](const Path& file) { change_byte(file, 200); }), "CRC");
  expect_damage(after([](const Path& file) {
                  fs::copy_file(file.parent_path() / "../mp_rank_00_001_001" / kLegacyFile, file,
                                fs::copy_options::overwrite_existing);
                }),
                "has other values");
}

TEST_F(Conversion, TheDestinationAppearsOnlyWhenComplete) {
  const Path source = write_model("llama");
  const auto cancel = [](double share, int64_t /*bytes*/) {
    if (share > 0.5) throw Error("cancelled");
  };
  EXPECT_EQ(complaint({.source = source, .format = ModelFormat::megatron}, cancel), "cancelled");

  const ConversionRequest request{.source = source, .destination = scratch / "new"};
  scratch.write("new.partial/notes.txt", "the user's");
  EXPECT_THAT(error_of([&] { convert_model(request); }), HasSubstr("new.partial is already there"));
  scratch.write("new.partial/.lockstep-draft", "");
  convert_model(request, [&](double /*share*/, int64_t /*bytes*/) {
    EXPECT_FALSE(fs::exists(request.destination));
    EXPECT_THAT(error_of([&] { convert_model(request); }), HasSubstr("another conversion"));
  });
  EXPECT_EQ(std::distance(fs::directory_iterator(request.destination), {}), 2);
  EXPECT_THAT(error_of([&] { convert_model(request); }), HasSubstr("new is already there"));
}

}  // namespace
}  // namespace lockstep
