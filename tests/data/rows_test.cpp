#include <numeric>
#include <random>
#include <set>

#include "data/fixture.h"

namespace lockstep::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr int64_t kNone = kNoTarget;

Ids sorted(Ids ids) {
  std::ranges::sort(ids);
  return ids;
}

class RowsTest : public DataTest {};

TEST_F(RowsTest, AnExampleTrainsAsInTransformers) {
  const Row row =
      open("a.jsonl", R"({"input_ids": [5, 6, 7, 8], "labels": [5, -100, 7, 9]})").train->at(0);
  EXPECT_EQ(row.ids, (Ids{5, 6, 7, 8, 0, 0, 0, 0}));
  EXPECT_EQ(row.labels, (Ids{kNone, 7, 9, kNone, kNone, kNone, kNone, kNone}));
  EXPECT_EQ(row.positions, (std::vector{0, 1, 2, 3, 0, 1, 2, 3}));
  EXPECT_EQ(row.document_starts, (std::vector{0, 0, 0, 0, 4, 4, 4, 4}));
  EXPECT_EQ(row.length, 4);
  EXPECT_EQ(row.samples, 1);
}

TEST_F(RowsTest, LabelsMayStartInALaterRow) {
  const Dataset data = open("a.jsonl", R"({"input_ids": [1, 2, 3]}
{"input_ids": [4, 5, 6], "labels": [-100, -100, 6]}
{"input_ids": [7, 8, 0, 0], "attention_mask": [1, 1, 0, 0]})");
  EXPECT_EQ(targets_of(*data.train), (Ids{2, 3, 6, 8}));
}

TEST_F(RowsTest, TruncatedAndDroppedRowsAreCounted) {
  recipe.data.seq_length = 3;
  const Dataset data = open("a.jsonl", R"({"input_ids": [1, 2, 3]}
{"input_ids": [4, 5, 6, 7]}
{"input_ids": [1, 2, 3, 4, 5], "labels": [1, -100, -100, 4, 5]}
{"input_ids": [9]}
{"text": ""})");
  EXPECT_EQ(targets_of(*data.train), (Ids{2, 3, 5, 6}));
  const Json& report = data.report["train"][0];
  EXPECT_EQ(report["samples"], 2);
  EXPECT_EQ(report["tokens"], 6);
  EXPECT_EQ(report["targets"], 4);
  EXPECT_EQ(report["truncated"], 1);
  EXPECT_EQ(report["dropped"], 3);
  ASSERT_THAT(found(), ElementsAre("data.train dropped-rows", "data.train truncated-rows"));
  EXPECT_THAT(findings.all()[0].message,
              AllOf(HasSubstr("3 of the 5"), HasSubstr("row 3"), HasSubstr("seq_length=5")));
}

TEST_F(RowsTest, DataWithoutATargetIsRefused) {
  EXPECT_THAT(refusal("a.jsonl", R"({"messages": [{"role": "user", "content": "Hi"}]})"),
              HasSubstr("has a target"));
  EXPECT_THAT(refusal("empty.txt", ""), HasSubstr("holds no data"));
}

TEST_F(RowsTest, EveryTokenOfATextButTheFirstIsATargetOnce) {
  const std::string letters = "abcdefghijklmnopqrstuvwxyz";
  for (const int64_t length : {2, 8, 9, 10, 17, 26}) {
    const Dataset data = open("a.txt", letters.substr(0, length));
    EXPECT_EQ(as_text(targets_of(*data.train)), letters.substr(1, length - 1));
    EXPECT_EQ(data.train->size(), (length + 6) / 8);
  }
  const Row second = open().train->at(1);
  EXPECT_EQ(as_text(second.ids), "ijklmnop");
  EXPECT_EQ(as_text(second.labels), "jklmnopq");
}

TEST_F(RowsTest, PackingKeepsFileOrderAndSeparatesSamples) {
  recipe.data.pack = true;
  const Dataset data = open("a.jsonl", id_lines({{1, 2, 3}, {4, 5, 6, 7}, {8, 9}}));
  ASSERT_EQ(data.train->size(), 2);
  const Row row = data.train->at(0);
  EXPECT_EQ(row.ids, (Ids{1, 2, 3, 4, 5, 6, 7, 0}));
  EXPECT_EQ(row.labels, (Ids{2, 3, kNone, 5, 6, 7, kNone, kNone}));
  EXPECT_EQ(row.positions, (std::vector{0, 1, 2, 0, 1, 2, 3, 0}));
  EXPECT_EQ(row.document_starts, (std::vector{0, 0, 0, 3, 3, 3, 3, 7}));
  EXPECT_EQ(row.samples, 2);
  EXPECT_EQ(first_ids(*data.train, 0, 5), (Ids{1, 8, 1, 8, 1}));
}

TEST_F(RowsTest, ShuffledPackingIsTightAndLosesNothing) {
  std::mt19937 generator(1);  // NOLINT(bugprone-random-generator-seed): repeatable on purpose
  std::vector<Ids> examples(500);
  Ids targets;
  int64_t next = 0;
  for (Ids& ids : examples) {
    ids.resize(2 + (generator() % 63));
    for (int64_t& id : ids) id = next++;
    targets.insert(targets.end(), ids.begin() + 1, ids.end());
  }
  needs.vocabulary = next;
  recipe.data.seq_length = 64;
  recipe.data.pack = recipe.data.shuffle = true;
  const Dataset data = open("a.jsonl", id_lines(examples));
  EXPECT_EQ(sorted(targets_of(*data.train)), targets);
  EXPECT_LT(data.train->size() * 64, next * 105 / 100);
}

TEST_F(RowsTest, EachPassIsAFreshPermutationThatTheSeedFixes) {
  recipe.data.shuffle = true;
  const Dataset data = open("a.jsonl", numbered_lines(0, 50));
  Ids all(50);
  std::iota(all.begin(), all.end(), 0);
  std::set<Ids> orders{all};
  // The last two passes start at row numbers that need more than 31 and 32 bits.
  for (const int64_t pass : {int64_t{0}, int64_t{1}, int64_t{1} << 26, int64_t{1} << 32}) {
    const Ids order = first_ids(*data.train, pass * 50, 50);
    EXPECT_EQ(sorted(order), all);
    EXPECT_TRUE(orders.insert(order).second) << pass;
  }
  EXPECT_EQ(first_ids(*open().train, 0, 50), first_ids(*data.train, 0, 50));
  recipe.seed = 7;
  EXPECT_NE(first_ids(*open().train, 0, 50), first_ids(*data.train, 0, 50));
}

TEST_F(RowsTest, AFractionHoldsOutTheEndOfEachSource) {
  recipe.data.shuffle = true;
  recipe.data.train = {{scratch.write("a.jsonl", numbered_lines(0, 10))},
                       {scratch.write("b.jsonl", numbered_lines(20, 3))}};
  const std::vector<std::pair<double, Ids>> cases{
      {0.001, {9, 22}}, {0.2, {8, 9, 22}}, {0.999, {1, 2, 3, 4, 5, 6, 7, 8, 9, 21, 22}}};
  for (const auto& [fraction, held_out] : cases) {
    recipe.data.eval.fraction = fraction;
    const Dataset data = open();
    EXPECT_EQ(targets_of(*data.eval), held_out);
    Ids both = targets_of(*data.train);
    both.insert(both.end(), held_out.begin(), held_out.end());
    EXPECT_EQ(sorted(both), (Ids{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 20, 21, 22}));
  }
  EXPECT_THAT(refusal("one.jsonl", numbered_lines(0, 1)), HasSubstr("too few to hold"));
}

TEST_F(RowsTest, EvaluationFilesNeedNoTrainingData) {
  recipe.data.shuffle = true;
  recipe.data.eval.sources = {{scratch.write("a.jsonl", numbered_lines(0, 4))},
                              {scratch.write("b.txt", "xyz")}};
  const Dataset data = open();
  EXPECT_EQ(data.train, nullptr);
  EXPECT_EQ(targets_of(*data.eval), (Ids{0, 1, 2, 3, 'y', 'z'}));
}

TEST_F(RowsTest, WeightsBlendSourcesOfAnyKindWithoutEnd) {
  recipe.data.train = {{scratch.write("a.jsonl", numbered_lines(0, 5)), 3},
                       {scratch.write("b.txt", "AaaaaaaaBbbbbbbbb"), 1}};
  const Dataset data = open();
  EXPECT_EQ(data.train->size(), 7);
  EXPECT_EQ(first_ids(*data.train, 0, 10), (Ids{0, 'A', 1, 2, 3, 'B', 4, 0, 1, 'A'}));
  const Ids late = first_ids(*data.train, (int64_t{1} << 33) + 8, 40);
  EXPECT_EQ(std::ranges::count_if(late, [](int64_t id) { return id >= 'A'; }), 10);
  EXPECT_EQ(late[0], ((int64_t{3} << 31) + 6) % 5);
  recipe.data.train[1].weight.reset();
  EXPECT_THAT(refusal(), HasSubstr("every source a weight"));
}

TEST_F(RowsTest, WithoutWeightsAPassHasEveryRowOnce) {
  recipe.data.train = {{scratch.write("a.jsonl", numbered_lines(0, 3))},
                       {scratch.write("b.jsonl", numbered_lines(3, 4))}};
  EXPECT_EQ(first_ids(*open().train, 0, 8), (Ids{0, 1, 2, 3, 4, 5, 6, 0}));
  recipe.data.shuffle = true;
  for (const int64_t first : {0, 7, 70}) {
    EXPECT_EQ(sorted(first_ids(*open().train, first, 7)), (Ids{0, 1, 2, 3, 4, 5, 6}));
  }
}

TEST_F(RowsTest, MegatronSettingsWithoutACorpusChangeNothing) {
  recipe.data.shuffle = true;
  recipe.data.train = {{scratch.write("a.jsonl", numbered_lines(0, 9)), 1}};
  const Ids plain = first_ids(*open().train, 0, 30);
  recipe.data.megatron = {
      .seed = 1, .samples = 4, .split = {1, 1}, .eod = 999, .pad = 3, .reset_positions = true};
  const Dataset data = open();
  EXPECT_EQ(first_ids(*data.train, 0, 30), plain);
  EXPECT_EQ(data.eval, nullptr);
  EXPECT_FALSE(findings.has_errors());
}

}  // namespace
}  // namespace lockstep::testing
