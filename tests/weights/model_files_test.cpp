#include "weights/model_files.h"

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include "support/scratch.h"
#include "weights/export.h"
#include "weights/folder.h"
#include "weights/folder_reader.h"
#include "weights/folder_writer.h"
#include "weights/initialise.h"
#include "weights/toy.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

/// The pattern in the toy's first spelling, cut here without the name map.
Tensors toy_tensors(int variant = 1) {
  Tensors tensors;
  for (const ParamSpec& spec : toy_model().params) {
    tensors[spec.name] = pattern(spec, variant).view(spec.shape);
  }
  tensors["embed"] = tensors.extract("embedding.weight").mapped();
  const at::Tensor qkv = tensors.extract("layers.0.qkv").mapped();
  tensors["0.q"] = qkv.slice(0, 0, 8);
  tensors["0.k"] = qkv.slice(0, 8, 12);
  tensors["0.v"] = qkv.slice(0, 12, 16);
  const at::Tensor experts = tensors.extract("layers.1.experts").mapped();
  for (int expert = 0; expert < 4; ++expert) {
    tensors[fmt::format("1.{}.gate", expert)] = experts[expert].slice(0, 0, 3);
    tensors[fmt::format("1.{}.up", expert)] = experts[expert].slice(0, 3, 5);
  }
  return tensors;
}

ModelSource write_folder(const Scratch& scratch, const Tensors& tensors) {
  scratch.write("model/config.json", R"({"model_type": "toy"})");
  write_tensors(scratch / "model/model.safetensors", tensors);
  return locate(scratch / "model");
}

std::string complaint_about(const Tensors& tensors, const Declarations& model = toy_model()) {
  const Scratch scratch;
  return error_of([&] { check_source(write_folder(scratch, tensors), model, toy_names()); });
}

void expect_same(const Tensors& actual, const Tensors& expected) {
  EXPECT_EQ(actual.size(), expected.size());
  for (const auto& [name, tensor] : expected) {
    ASSERT_TRUE(actual.contains(name)) << name;
    EXPECT_EQ(actual.at(name).scalar_type(), tensor.scalar_type()) << name;
    EXPECT_TRUE(at::equal(actual.at(name), tensor)) << name;
  }
}

at::Tensor read_whole(WeightReader&& reader, const ParamSpec& spec) {
  at::Tensor matrix = at::empty({spec.rows(), spec.columns()}, master_dtype(spec));
  reader.read(spec, spec.whole(), matrix);
  return matrix;
}

TEST(Initialise, GivesTheSameWeightsUnderEveryLayout) {
  for (const Layout& layout : toy_layouts()) {
    on_ranks(layout, [](const ToyRank& rank) {
      load_weights({}, rank.plan, {}, rank.store, 5);
      rank.expect_weights([](const auto& spec) { return read_whole(InitialWeights(5), spec); });
    });
  }
}

TEST(Initialise, FollowsTheDeclaration) {
  const auto draw = [](const char* name, int64_t seed) {
    return read_whole(InitialWeights(seed), {name, {300, 300}, NormalInit{0.5}});
  };
  const at::Tensor normal = draw("a", 1);
  EXPECT_NEAR(normal.mean().item<double>(), 0, 0.01);
  EXPECT_NEAR(normal.std().item<double>(), 0.5, 0.01);
  for (const at::Tensor& other : {draw("a", 2), draw("b", 1), normal.roll(1, 0)}) {
    EXPECT_NEAR((normal * other).mean().item<double>(), 0, 0.005);
  }
  EXPECT_TRUE(at::equal(read_whole(InitialWeights(1), {"c", {2, 2}, ConstantInit{{1, 2, 3}}}),
                        at::tensor({1.F, 2.F, 3.F, 1.F}).view({2, 2})));
  EXPECT_TRUE(at::equal(read_whole(InitialWeights(1), {"t", {3, 2}, CyclicInit{3}, Storage::int64}),
                        at::tensor({0L, 1L, 1L, 2L, 2L, 0L}).view({3, 2})));
}

TEST(ModelFolder, RoundTripsInItsOwnDtypesUnderEveryLayout) {
  Tensors tensors = toy_tensors();
  tensors["layers.0.norm"] = at::tensor({0.1, -2.5, 1e-3}).to(at::kBFloat16);
  tensors["layers.2.norm"] = at::tensor({0.3, 7.0, -1e-4}).to(at::kHalf);
  tensors["layers.1.table"] = tensors["layers.1.table"].to(at::kInt);
  const Scratch scratch;
  const ModelSource source = write_folder(scratch, tensors);
  tensors["embed_again"] = tensors["embed"];
  for (const Layout& layout : toy_layouts()) {
    on_ranks(layout, [&](ToyRank& rank) {
      rank.files.dtypes = check_source(source, rank.plan.model, rank.files.names);
      load_weights(source, rank.plan, rank.files.names, rank.store, 0);
      export_model(scratch / "export", rank.context(), rank.store, std::nullopt);
    });
    expect_same(read_tensors(scratch / "export/model.safetensors"), tensors);
    EXPECT_EQ(names_in(scratch / "export"), (Names{"config.json", "model.safetensors"}));
    EXPECT_EQ(names_in(scratch.path()), (Names{"export", "model"}));
  }
}

TEST(ModelFolder, ReadsAnotherSpellingEqualCopiesAndAStaleRotaryTable) {
  Tensors tensors = toy_tensors();
  std::erase_if(tensors, [](const auto& entry) { return entry.first.starts_with("1."); });
  tensors["1.fused"] = pattern(toy_model().params[4], 1).view({4, 5, 3});
  tensors["lm_head"] = tensors["embed"];
  tensors["0.rotary_emb.inv_freq"] = at::ones({2});
  EXPECT_EQ(complaint_about(tensors), "(no error)");
  const Scratch scratch;
  const ModelSource source = write_folder(scratch, tensors);
  for (const Layout& layout : toy_layouts()) {
    on_ranks(layout, [&](const ToyRank& rank) {
      load_weights(source, rank.plan, toy_names(), rank.store, 0);
      rank.expect_weights(1);
    });
  }
}

TEST(ModelFolder, ListsEveryMismatchAtOnce) {
  Tensors tensors = toy_tensors();
  tensors.erase("1.2.up");
  tensors["0.k"] = at::zeros({3, 4});
  tensors["layers.1.table"] = at::zeros({11, 2});
  for (int layer = 4; layer < 12; ++layer)
    tensors[fmt::format("layers.{}.norm", layer)] = at::ones(3);
  EXPECT_THAT(complaint_about(tensors),
              AllOf(HasSubstr("missing tensors (1):\n    1.2.up [2, 3]"),
                    HasSubstr("0.k is [3, 4], but the model needs [4, 3]"),
                    HasSubstr("layers.1.table is F32, but the model needs whole numbers"),
                    HasSubstr("no place (8)"), HasSubstr("and 2 more"), Not(HasSubstr("nextn"))));
}

TEST(ModelFolder, SaysHowToTrainWithoutAnAbsentPredictionLayer) {
  Declarations model = toy_model();
  const Scope layer(model, {.name = "mtp"});
  layer.declare({.name = "first", .shape = {3}});
  layer.declare({.name = "second", .shape = {3}});
  Tensors tensors = toy_tensors();
  EXPECT_THAT(complaint_about(tensors, model), HasSubstr("num_nextn_predict_layers=0"));
  tensors["mtp.first"] = at::ones({3});
  EXPECT_THAT(complaint_about(tensors, model),
              AllOf(HasSubstr("mtp.second"), Not(HasSubstr("nextn"))));
}

/// With values that a trip through fp32 would change, and a shape that no parameter has.
Tensors carried_tensors(const std::string& prefix) {
  return {{prefix + "patches", at::randn({2, 3, 2, 2, 2}).to(at::kBFloat16)},
          {prefix + "exact", at::tensor({0.1, 1e-300})},
          {prefix + "packed", at::arange(5).to(at::kByte)},
          {prefix + "scalar", at::scalar_tensor(7, at::kLong)},
          {prefix + "empty", at::zeros({0, 3})}};
}

TEST(ModelFolder, CarriesTensorsThroughCheckpointsAndExportsAfterTheirSourceIsGone) {
  for (const Layout& layout : toy_layouts()) {
    const Scratch scratch;
    Tensors stored = toy_tensors();
    Tensors expected = stored;
    expected["embed_again"] = expected["embed"];
    for (const auto& [name, tensor] : carried_tensors("")) {
      stored["old." + name] = expected["tower." + name] = tensor;
    }
    const ModelSource source = write_folder(scratch, stored);
    on_ranks(layout, [&](ToyRank& rank) {
      rank.files.names.carried = {{"old.", "tower."}};
      rank.files.carried = carried_by(source, rank.plan.model, rank.files.names);
      load_weights(source, rank.plan, rank.files.names, rank.store, 0);
      hold_own_share(rank.files.carried, rank.groups.along(Axis::world));
      rank.groups.barrier("loaded");
      if (rank.groups.rank() == 0) fs::remove_all(scratch / "model");
      export_model(scratch / "direct", rank.context(), rank.store, std::nullopt);
      CheckpointWriter(scratch / "saved", {}, rank.context()).save({.step = 1}, rank.state());
    });
    on_ranks({.data = 2}, [&](ToyRank& rank) {
      const ModelSource saved = locate(scratch / "saved");
      rank.files.carried = carried_by(saved, rank.plan.model, {});
      load_weights(saved, rank.plan, {}, rank.store, 0);
      export_model(scratch / "later", rank.context(), rank.store, std::nullopt);
    });
    expect_same(read_tensors(scratch / "direct/model.safetensors"), expected);
    expect_same(read_tensors(scratch / "later/model.safetensors"), expected);

    flip_last_byte(scratch / "saved/step-1/carried-00000.safetensors");
    EXPECT_THAT(error_of([&] { Checkpoint(scratch / "saved/step-1").carried().front().read(); }),
                HasSubstr("carried-00000.safetensors"));
  }
}

TEST(ModelFolder, CarriesOnlyWhatTheFamilyNames) {
  NameMap names = toy_names();
  names.carried = {{"old.", "tower."}, {"tower.", "tower."}};
  const auto complaint_with = [&](const std::string& name) {
    Tensors tensors = toy_tensors();
    tensors["tower.a"] = tensors[name] = at::ones({2});
    const Scratch scratch;
    return error_of([&] { check_source(write_folder(scratch, tensors), toy_model(), names); });
  };
  EXPECT_EQ(complaint_with("old.b"), "(no error)");
  EXPECT_THAT(complaint_with("old.a"), HasSubstr("'tower.a' under two of its names"));
  EXPECT_THAT(complaint_with("towers.b"), HasSubstr("no place (1):\n    towers.b"));
}

TEST(ModelFolder, RefusesQuantisedWeightsWithoutScales) {
  Tensors tensors = toy_tensors();
  tensors["0.q"] = at::zeros({8, 3}).to(at::kFloat8_e4m3fn);
  EXPECT_THAT(complaint_about(tensors), AllOf(HasSubstr("quantised"), HasSubstr("0.q is F8_E4M3")));
  tensors["0.q_scale_inv"] = at::ones({1, 1});
  EXPECT_EQ(complaint_about(tensors), "(no error)");
}

TEST(ModelFolder, RefusesACopyThatDiffers) {
  Tensors tensors = toy_tensors();
  tensors["lm_head"] = tensors["embed"].clone();
  tensors["lm_head"][10][2] += 1;
  EXPECT_THAT(complaint_about(tensors), HasSubstr("'lm_head' differs from 'embed'"));
}

void write_initial_model(const Path& folder, const Declarations& model, int64_t shard_bytes) {
  const ModelFiles files{.config = Json::object(), .names = toy_names()};
  const FolderWriter writer(model, files, shard_bytes);
  InitialWeights weights(9);
  for (int64_t index = 0; index < writer.weight_files(); ++index) {
    writer.write_weights(folder, index, weights);
  }
  writer.write_texts(folder);
}

TEST(ModelFolder, WritesAndReadsShardsWithAnIndex) {
  const Scratch scratch;
  write_initial_model(scratch.path(), toy_model(), 200);
  const Json index = Json::parse(read_file(scratch / "model.safetensors.index.json"));
  int64_t bytes = 0;
  for (const auto& [name, file] : index.at("weight_map").items()) {
    bytes +=
        static_cast<int64_t>(read_tensors(scratch / file.get<std::string>()).at(name).nbytes());
  }
  EXPECT_EQ(index.at("metadata").at("total_size"), bytes);
  EXPECT_THAT(index.at("weight_map").at("embed").get<std::string>(),
              ::testing::MatchesRegex("model-00001-of-000[0-9]{2}.safetensors"));
  on_ranks({.tensor = 2, .expert = 2}, [&](const ToyRank& rank) {
    load_weights(locate(scratch.path()), rank.plan, toy_names(), rank.store, 0);
    rank.expect_weights([](const auto& spec) { return read_whole(InitialWeights(9), spec); });
  });
}

TEST(ModelFolder, RefusesABrokenIndex) {
  const Scratch scratch;
  write_tensors(scratch / "model/a", {{"x", at::ones(1)}});
  write_tensors(scratch / "model/b", {{"x", at::ones(1)}});
  write_tensors(scratch / "outside", {{"x", at::ones(1)}});
  const auto complaint = [&](const Json& weight_map) {
    scratch.write("model/model.safetensors.index.json", Json{{"weight_map", weight_map}}.dump());
    return error_of([&] { FolderReader(scratch / "model", {}, {}); });
  };
  EXPECT_THAT(complaint({{"x", "../outside"}}), HasSubstr("outside its folder"));
  EXPECT_THAT(complaint({{"x", (scratch / "outside").string()}}), HasSubstr("outside its folder"));
  EXPECT_THAT(complaint({{"x", "gone"}}), HasSubstr("missing files (1):\n    gone"));
  EXPECT_THAT(complaint({{"x", "a"}, {"y", "a"}}), HasSubstr("tensor 'y' in a, which lacks it"));
  EXPECT_THAT(complaint({{"x", "a"}, {"y", "b"}}), HasSubstr("'x' is in both"));
  EXPECT_THAT(complaint({{"x", 1}}), HasSubstr("needs a `weight_map`"));
}

TEST(ModelFolder, StreamsALargeTensorAndLeavesNoneOfItResident) {
  const Scratch scratch;
  const ParamSpec spec{"large", {5000, 1000}, ConstantInit{{1, 2, 3, 4, 5, 6, 7}}};
  const Declarations model{.params = {spec}};
  write_initial_model(scratch.path(), model, FolderWriter::kShardBytes);
  FolderReader reader(scratch.path(), model, {});
  const at::Tensor read = at::empty({4990, 10});
  reader.read(spec, {{10, 5000}, {500, 510}}, read);
  const at::Tensor indices = at::arange(10, 5000).unsqueeze(1) * 1000 + at::arange(500, 510);
  EXPECT_TRUE(at::equal(read, (indices % 7 + 1).to(at::kFloat)));

  const std::string maps = read_file("/proc/self/smaps");
  const size_t mapping = maps.find(fs::canonical(scratch / "model.safetensors").string());
  ASSERT_NE(mapping, std::string::npos);
  EXPECT_EQ(std::stol(maps.substr(maps.find("Rss:", mapping) + 4)), 0);
}

TEST(Export, StreamsFromACheckpointOfAnotherLayoutAndReplacesTheOldFolder) {
  const Scratch scratch;
  save_steps(scratch / "checkpoints", {2}, {}, toy_layouts().back());
  scratch.write("export/stale", "");
  on_ranks({.data = 2}, [&](const ToyRank& rank) {
    export_model(scratch / "export/", rank.context(), rank.store, scratch / "checkpoints/step-2");
  });
  Tensors expected = toy_tensors(2);
  expected["embed_again"] = expected["embed"];
  expect_same(read_tensors(scratch / "export/model.safetensors"), expected);
  EXPECT_EQ(names_in(scratch / "export"), (Names{"config.json", "model.safetensors"}));
}

TEST(Export, CopiesCompanionsThroughLinksAndMixesNoTokenizers) {
  const Scratch scratch;
  for (const char* name : {"tokenizer.json", "merges.txt", "chat_template.jinja", "README.md",
                           "generation_config.json", "config.json"}) {
    scratch.write(fmt::format("model/{}", name), "model's");
  }
  fs::create_directory(scratch / "other");
  fs::create_symlink(scratch.write("blob", "other's"), scratch / "other/tokenizer.json");
  on_ranks({}, [&](ToyRank& rank) {
    rank.files.companions = read_companions({scratch / "model", scratch / "other"});
    export_model(scratch / "export", rank.context(), rank.store, std::nullopt);
  });
  EXPECT_EQ(names_in(scratch / "export"), (Names{"config.json", "generation_config.json",
                                                 "model.safetensors", "tokenizer.json"}));
  EXPECT_FALSE(fs::is_symlink(scratch / "export/tokenizer.json"));
  EXPECT_EQ(read_file(scratch / "export/tokenizer.json"), "other's");
  EXPECT_THAT(read_file(scratch / "export/config.json"), HasSubstr("toy"));

  scratch.write("template/chat_template.jinja", "mine");
  const auto texts = model_texts({}, read_companions({scratch / "model", scratch / "template"}));
  EXPECT_EQ(texts.at("chat_template.jinja"), "mine");
  EXPECT_EQ(texts.at("merges.txt"), "model's");
}

TEST(ModelSource, IsFreshWithoutWeights) {
  EXPECT_EQ(locate_model({}).config.kind, Node::Kind::map);
  const Scratch scratch;
  const Path config = scratch.write("config.json", "{\n\"width\": 3}");
  const ModelSource source = locate(config);
  EXPECT_EQ(source.kind, ModelSource::Kind::fresh);
  EXPECT_EQ(source.config.find("width")->origin.place.line, 2);
  EXPECT_FALSE(source.companions);
  EXPECT_EQ(check_source(source, toy_model(), {}).at("layers.1.table"), at::kLong);
  scratch.write("tokenizer.json", "{}");
  EXPECT_EQ(locate(config).companions, scratch.path());
}

TEST(ModelSource, ACheckpointServesAndIsVerified) {
  const Scratch scratch;
  save_steps(scratch / "checkpoints", {9, 10});
  const Path newest = scratch / "checkpoints/step-10";
  for (const Path& from : {scratch.path(), scratch / "checkpoints", newest}) {
    EXPECT_EQ(locate(from).kind, ModelSource::Kind::checkpoint);
    EXPECT_EQ(locate(from).weights, newest);
  }
  const auto load = [&](const ToyRank& rank) {
    check_source(locate(newest), rank.plan.model, {});
    load_weights(locate(newest), rank.plan, {}, rank.store, 0);
    rank.expect_weights(10);
  };
  on_ranks({.pipeline = 2}, load);
  flip_last_byte(newest / "rank-00001.safetensors");
  EXPECT_THAT(error_of([&] { on_ranks({}, load); }), HasSubstr("does not match its checksum"));
}

TEST(ModelSource, SaysWhyAPlaceGivesNoModel) {
  const Scratch scratch;
  const auto complaint = [](const Path& from) { return error_of([&] { locate(from); }); };
  scratch.write("config.json", "{}");
  EXPECT_THAT(complaint(scratch.path()), AllOf(HasSubstr("run.yaml:4"), HasSubstr("model.from"),
                                               HasSubstr("no weights"), HasSubstr("config.json")));
  EXPECT_THAT(complaint(scratch.write("pytorch_model.bin", "")), HasSubstr("name their folder"));
  EXPECT_THAT(complaint(scratch.path()), HasSubstr("only as pytorch_model.bin"));
  EXPECT_THAT(complaint(scratch / "absent.json"), HasSubstr("there is no file"));
  EXPECT_THAT(complaint(scratch.write("list.json", "[]")), HasSubstr("not a JSON object"));
}

}  // namespace
}  // namespace lockstep::testing
