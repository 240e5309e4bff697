#include <numeric>

#include "base/process.h"
#include "data/fixture.h"
#include "data/preparation.h"
#include "formats/indexed_tokens.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Ids counting(int64_t first, int64_t end) {
  Ids ids(end - first);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

class CorpusTest : public DataTest {
 protected:
  CorpusTest() {
    recipe.data.pack = true;
    recipe.data.seq_length = 4;
  }

  /// Trains on sequences of these lengths, whose tokens count up from 0.
  void use_corpus(const Ids& lengths) {
    IndexedTokensWriter writer(scratch / "corpus");
    int64_t next = 0;
    for (const int64_t length : lengths) {
      const Ids ids = counting(next, next + length);
      writer.append(std::vector<int32_t>(ids.begin(), ids.end()));
      writer.end_document();
      next += length;
    }
    writer.finish();
    recipe.data.train = {{scratch / "corpus"}};
  }

  void use_case(const Json& settings) {
    recipe.data.train.clear();
    for (size_t index = 0; index < settings["paths"].size(); ++index) {
      recipe.data.train.push_back({settings["paths"][index]});
      if (!settings["weights"].empty()) {
        recipe.data.train.back().weight = settings["weights"][index].get<double>();
      }
    }
    recipe.data.shuffle = true;
    recipe.data.seq_length = settings["seq_length"];
    recipe.data.megatron = {.seed = settings["seed"].get<int64_t>(),
                            .split = settings["split"],
                            .eod = settings["eod"].get<int64_t>(),
                            .pad = settings["pad"].get<int64_t>(),
                            .mask_eod_loss = settings["mask_eod_loss"],
                            .reset_positions = settings["reset_positions"],
                            .reset_attention = settings["reset_attention"]};
    if (!settings["samples"].is_null()) {
      recipe.data.megatron.samples = settings["samples"].get<int64_t>();
    }
  }
};

TEST_F(CorpusTest, RowsAreMegatronsOwn) {
  Process reference({.arguments = {"python3", "tests/data/megatron_reference.py", scratch.path()}});
  ASSERT_TRUE(reference.wait().succeeded());
  Json cases = Json::parse(read_file(scratch / "cases.json"));
  ASSERT_GE(cases.size(), 100);
  for (Json& settings : cases) {
    const Json expected = std::exchange(settings["rows"], nullptr);
    use_case(settings);
    const Dataset data = open();
    ASSERT_EQ(data.train->size(), expected.size()) << settings;
    for (int64_t index = 0; index < data.train->size(); ++index) {
      const Row row = data.train->at(index);
      const Json actual = {{"ids", row.ids},
                           {"labels", row.labels},
                           {"positions", row.positions},
                           {"document_starts", row.document_starts}};
      ASSERT_EQ(actual, expected[index]) << "row " << index << " of " << settings;
    }
    if (recipe.data.megatron.samples) {
      EXPECT_EQ(data.train->at(data.train->size() << 32).ids, data.train->at(0).ids);
    }
  }
}

TEST_F(CorpusTest, WithoutASampleCountEachPassIsAnEpochOfItsOwn) {
  use_corpus(Ids(27, 3));
  recipe.data.shuffle = true;
  const Dataset data = open();
  ASSERT_EQ(data.train->size(), 20);
  std::set<Ids> orders;
  for (const int64_t pass : {int64_t{0}, int64_t{1}, int64_t{1} << 32}) {
    std::set<int64_t> inputs;
    for (int64_t index = pass * 20; index < (pass + 1) * 20; ++index) {
      for (const int64_t id : data.train->at(index).ids) inputs.insert(id);
    }
    EXPECT_EQ(inputs.size(), 80);
    EXPECT_TRUE(orders.insert(first_ids(*data.train, pass * 20, 20)).second);
  }
  EXPECT_EQ(first_ids(*data.train, 20, 20), first_ids(*open().train, 20, 20));
}

TEST_F(CorpusTest, UnshuffledRowsAreWindowsInFileOrder) {
  use_corpus({3, 0, 7, 1, 4});
  const Dataset data = open();
  EXPECT_EQ(first_ids(*data.train, 0, 4), (Ids{0, 4, 8, 0}));
  EXPECT_EQ(targets_of(*data.train), counting(1, 13));
}

TEST_F(CorpusTest, EvaluationScoresEveryTokenOfItsShareOnce) {
  use_corpus({5, 5, 6, 5, 9});
  recipe.data.shuffle = true;
  recipe.data.megatron.split = {2, 2, 1};
  EXPECT_EQ(targets_of(*open().eval), counting(11, 21));
  recipe.data.megatron.eval_samples = 2;
  EXPECT_EQ(targets_of(*open().eval), counting(11, 19));
  recipe.data.megatron.eval_samples = 0;
  EXPECT_EQ(open().eval, nullptr);
  EXPECT_TRUE(findings.all().empty());
  recipe.data.megatron.eval_samples = 9;
  EXPECT_EQ(open().eval->size(), 3);
  EXPECT_THAT(found(), ElementsAre("data.megatron.eval_samples few-eval-samples"));
}

TEST_F(CorpusTest, AFractionDividesTheTargetsWhereverSequencesEnd) {
  recipe.data.eval.fraction = 0.2;
  recipe.data.megatron.eval_samples = 0;
  for (const Ids& lengths : {Ids{43}, Ids{32, 11}, Ids{33, 0, 10}, Ids{10, 21, 3, 9}}) {
    use_corpus(lengths);
    const Dataset data = open();
    EXPECT_EQ(targets_of(*data.train), counting(1, 33));
    EXPECT_EQ(targets_of(*data.eval), counting(33, 43));
  }
}

TEST_F(CorpusTest, AnEodMattersOnlyToTheOptionsThatUseIt) {
  use_corpus({20});
  recipe.data.megatron.eod = 999;
  open();
  EXPECT_THAT(found(), ElementsAre("data.megatron.eod no-effect"));
  recipe.data.megatron.reset_attention = true;
  EXPECT_THAT(refusal(), HasSubstr("999 is outside"));
  recipe.data.megatron.eod.reset();
  EXPECT_THAT(refusal(), HasSubstr("need the id"));
}

TEST_F(CorpusTest, WhatCannotBeTrainedOnIsRefused) {
  use_corpus({250, 10});
  EXPECT_THAT(refusal(), HasSubstr("token 6 of sequence 1 has the id 256"));
  use_corpus({4});
  EXPECT_THAT(refusal(), AllOf(HasSubstr("has 4 tokens"), HasSubstr("takes 5")));
  recipe.data.shuffle = true;
  recipe.data.megatron.samples = int64_t{1} << 62;
  EXPECT_THAT(refusal(), HasSubstr("lower or clear data.megatron.samples"));
}

TEST_F(CorpusTest, DocumentsBeyondFourGibibytesReadBackAndMerge) {
  // Two documents of zeros, which are a hole in the file, and then five tokens.
  const int64_t hole = (int64_t{1} << 31) - 2;
  const Path prefix = scratch / "sparse";
  write_index(prefix, TokenType::u16, Ids{hole, hole, 5});
  std::filesystem::resize_file(scratch.write("sparse.bin", ""), 4 * hole);
  const std::array<uint16_t, 5> last{11, 12, 13, 14, 15};
  OutputFile(bin_file(prefix), OutputFile::Mode::append).write(std::as_bytes(std::span(last)));

  recipe.data.seq_length = int64_t{1} << 16;
  recipe.data.train = {{prefix}};
  const Dataset data = open();
  EXPECT_EQ(data.report["train"][0]["tokens"], (int64_t{1} << 32) + 1);
  const Ids labels = data.train->at(data.train->size() - 1).labels;
  EXPECT_EQ(Ids(labels.end() - 6, labels.end()), (Ids{0, 11, 12, 13, 14, 15}));

  // Shorten the first two to one token each, which leaves the third where it was.
  std::string index = read_file(idx_file(prefix));
  index.replace(34, 8, std::string("\1\0\0\0\1\0\0\0", 8));
  scratch.write("sparse.idx", index);
  data::Tokenizer none(std::nullopt, std::nullopt);
  data::prepare_text(std::vector{data::find_input(prefix), data::find_input(prefix)}, {}, none,
                     scratch / "merged");
  recipe.data.seq_length = 13;
  recipe.data.train = {{scratch / "merged/tokens"}};
  EXPECT_EQ(targets_of(*open().train), (Ids{0, 11, 12, 13, 14, 15, 0, 0, 11, 12, 13, 14, 15}));
}

}  // namespace
}  // namespace lockstep::testing
