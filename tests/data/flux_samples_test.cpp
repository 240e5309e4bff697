#include <gmock/gmock.h>

#include <set>

#include "base/random.h"
#include "data/flux/encoding.h"
#include "data/flux/folders.h"
#include "data/flux/generated.h"
#include "data/flux/synthetic.h"
#include "recipe/load.h"
#include "support/scoped_variable.h"
#include "support/scratch.h"

namespace lockstep::flux_data {
namespace {

using ::testing::AllOf;
using testing::error_of;
using ::testing::HasSubstr;

class FluxShards : public ::testing::Test {
 protected:
  FluxShards() { write_synthetic(root, job); }

  FluxData open(const std::vector<std::string>& overrides = {}) {
    const std::string yaml = fmt::format("task: flux\ndata: {{train: '{}'}}", root.string());
    return open_flux_data(parse_recipe(yaml, overrides, findings), job.shapes, findings);
  }

  /// A validation split with these timesteps, and without Energon's list.
  std::string split_with(const std::vector<std::optional<int64_t>>& timesteps) const {
    WebShardWriter writer(shard_path(scratch / "other", 0));
    const FluxSample sample = generated.at(0);
    for (const std::optional<int64_t>& timestep : timesteps) {
      write_sample({fmt::format("key{}", writer.size()),
                    {stored_array(sample.t5), stored_array(sample.clip), stored_array(sample.mean),
                     stored_array(sample.logvar)},
                    timestep},
                   writer);
    }
    writer.finish();
    return fmt::format("data.eval={}", (scratch / "other").string());
  }

  /// Which generated samples these rows of the split are.
  std::vector<int64_t> numbers_of(const FluxSplit& split, int64_t first, int64_t count) const {
    std::vector<int64_t> numbers;
    for (int64_t row = first; row < first + count; ++row) {
      for (int64_t number = 0; number < job.samples; ++number) {
        if (split.at(row).mean.equal(generated.at(number).mean)) numbers.push_back(number);
      }
    }
    return numbers;
  }

  testing::Scratch scratch;
  testing::ScopedVariable cache{"LOCKSTEP_CACHE", scratch / "cache"};
  Path root = scratch / "data set";
  Path shard = shard_path(root / "train", 0);
  SyntheticJob job{.samples = 7, .shapes = {2, 3, 5, 1, {2, 4}}};
  GeneratedSplit generated{job.seed, GeneratedSplit::Use::training, job.samples, job.shapes};
  Findings findings;
};

TEST_F(FluxShards, ARootGivesBothSplitsAndTheEmptyPrompt) {
  const FluxData data = open({"data.shuffle=false"});
  const FluxSample read = data.train->at(7 + 3);
  const FluxSample made = generated.at(3);
  EXPECT_TRUE(read.t5.equal(made.t5) && read.clip.equal(made.clip));
  EXPECT_TRUE(read.mean.equal(made.mean) && read.logvar.equal(made.logvar));
  EXPECT_TRUE(data.empty->t5.equal(generated.empty_encodings().t5));
  std::vector<int64_t> timesteps(data.eval->size());
  for (size_t row = 0; row < timesteps.size(); ++row) timesteps[row] = *data.eval->at(row).timestep;
  EXPECT_THAT(timesteps, ::testing::ElementsAre(0, 4, 1, 5, 2, 6, 3, 7));
  EXPECT_EQ(open({fmt::format("data.train={}/train/", root.string())}).eval, nullptr);
}

TEST_F(FluxShards, EachPassHasEverySampleOnceInAnOrderThatTheSeedDecides) {
  const FluxData data = open();
  std::set<std::vector<int64_t>> orders;
  for (const auto& order : {numbers_of(*data.train, 0, 7), numbers_of(*data.train, 7, 7),
                            numbers_of(*open({"seed=1"}).train, 0, 7)}) {
    EXPECT_THAT(order, ::testing::UnorderedElementsAre(0, 1, 2, 3, 4, 5, 6));
    orders.insert(order);
  }
  EXPECT_EQ(orders.size(), 3);
}

TEST_F(FluxShards, HeldOutSamplesAreNeverTrainedOn) {
  const FluxData data = open({"data.eval=0.3", "flux.eval_timesteps=equidistant"});
  EXPECT_THAT(numbers_of(*data.train, 5, 5), ::testing::UnorderedElementsAre(0, 1, 2, 3, 4));
  EXPECT_THAT(numbers_of(*data.eval, 0, data.eval->size()), ::testing::ElementsAre(5, 6));
}

TEST_F(FluxShards, TheTimestepIsCheckedOnEverySampleAndNotOnlyTheFirst) {
  const std::string other = split_with({5, std::nullopt, 9});
  const FluxData strict = open({other});
  EXPECT_THAT(error_of([&] { strict.eval->at(1); }),
              AllOf(HasSubstr("shard_000000.tar: sample 1: key1 stores no timestep"),
                    HasSubstr("flux.eval_timesteps=equidistant")));
  const FluxData lenient = open({other, "flux.eval_timesteps=equidistant"});
  EXPECT_EQ(lenient.eval->at(0).timestep, 5);
  EXPECT_EQ(lenient.eval->at(1).timestep, 1);
  EXPECT_THAT(error_of([&] { lenient.eval->at(2); }), HasSubstr("its timestep is 9"));
}

TEST_F(FluxShards, OtherShapesAreRefusedNamingTheSettings) {
  job.shapes.latent_size = {4, 2};
  EXPECT_THAT(error_of([&] { open(); }),
              AllOf(HasSubstr("[1, 2, 4], but the run needs [1, 4, 2]"), HasSubstr("latent_size")));
}

TEST_F(FluxShards, AShardCutAnywhereIsRefusedWithOrWithoutItsIndex) {
  const std::string whole = read_file(shard);
  for (const bool has_index : {true, false}) {
    if (!has_index) remove(index_of_shard(shard));
    for (size_t length = 0; length < whole.size(); length += length % 512 == 0 ? 100 : 412) {
      OutputFile(shard).write(std::string_view(whole).substr(0, length));
      ASSERT_THAT(error_of([&] { WebShard{shard}; }), HasSubstr("half-written")) << length;
    }
  }
}

TEST_F(FluxShards, ChangedBytesGiveASampleOrAnErrorAndNothingWorse) {
  const std::string whole = read_file(shard);
  const RandomStream stream(1, "damage");
  int refused = 0;
  for (uint64_t trial = 0; trial < 300; ++trial) {
    std::string damaged = whole;
    damaged[stream.bits(2 * trial) % 1024] = static_cast<char>(stream.bits((2 * trial) + 1));
    OutputFile(shard).write(damaged);
    refused += error_of([&] { decode_arrays(WebShard(shard).at(0), job.shapes); }) != "(no error)";
  }
  EXPECT_GT(refused, 100);
}

TEST_F(FluxShards, WhatEnergonListsMustBeThere) {
  copy_file(shard_path(root / "val", 0), shard, std::filesystem::copy_options::overwrite_existing);
  EXPECT_THAT(error_of([&] { open(); }),
              HasSubstr("lists 7 samples in train/shard_000000.tar, but it has 8"));
  rename(shard, shard_path(root / "train", 1));
  EXPECT_THAT(error_of([&] { open(); }), HasSubstr("there is no such shard"));
  remove_all(root / ".nv-meta");
  open();
  EXPECT_EQ(findings.all().front().code, "missing-shard");
}

TEST_F(FluxShards, OnlyPromptDropoutNeedsTheEmptyPrompt) {
  remove_all(root / "empty_encodings");
  EXPECT_THAT(error_of([&] { open(); }), HasSubstr("flux.prompt_dropout=0"));
  EXPECT_FALSE(open({"flux.prompt_dropout=0"}).empty);
}

}  // namespace
}  // namespace lockstep::flux_data
