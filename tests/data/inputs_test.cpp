#include <future>

#include "data/fixture.h"
#include "data/preparation.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

class InputsTest : public DataTest {
 protected:
  InputsTest() { recipe.data.seq_length = 128; }

  std::string targets(std::string_view name, std::string_view content) {
    return as_text(targets_of(*open(name, content).train));
  }

  static data::Manifest prepare(const std::vector<Path>& paths, const Path& output) {
    std::vector<data::Input> inputs;
    inputs.reserve(paths.size());
    for (const Path& path : paths) inputs.push_back(data::find_input(path));
    data::Tokenizer tokenizer("bytes", std::nullopt);
    return data::prepare_text(inputs, {}, tokenizer, output);
  }

  int64_t cached_folders() const {
    return std::ranges::count_if(fs::directory_iterator(scratch / "cache/data"),
                                 [](const auto& entry) { return entry.is_directory(); });
  }
};

constexpr std::string_view kChat = R"({"messages": [{"role": "system", "content": "S"},
  {"role": "user", "content": "Q"}, {"role": "assistant", "content": "One"},
  {"role": "user", "content": "One"}, {"role": "assistant", "content": "Two"}]})";

TEST_F(InputsTest, TheLossIsOnEachReplyThroughItsEndOfTurn) {
  EXPECT_EQ(targets("a.jsonl", kChat), "One\3Two\3");
  recipe.data.loss_on = LossOn::all;
  EXPECT_EQ(targets("a.jsonl", kChat),
            "ystem: S\3\nuser: Q\3\nassistant: One\3\nuser: One\3\nassistant: Two\3\n");
}

TEST_F(InputsTest, EverySpellingOfAConversationGivesTheSameRow) {
  for (const std::string_view line :
       {R"({"system": "S", "prompt": "Q", "completion": 7, "text": "unused"})",
        R"({"conversations": [{"from": "system", "value": "S"}, {"from": "human", "value": "Q"},
                                 {"from": "gpt", "value": "7"}]})",
        R"({"messages": [{"role": "User", "content": [{"type": "text", "text": "Q"}]},
                            {"role": "assistant", "content": "7"}], "system": "S"})",
        R"({"prompt": [{"role": "system", "content": "S"}, {"role": "user", "content": "Q"}],
               "completion": [{"role": "assistant", "content": "7"}]})"}) {
    EXPECT_EQ(targets("a.jsonl", line), "7\3") << line;
    const Row row = open().train->at(0);
    EXPECT_EQ(as_text(row.ids).substr(0, row.length), "system: S\3\nuser: Q\3\nassistant: 7\3\n");
  }
}

TEST_F(InputsTest, RepliesInAPromptOrOfWeightZeroAreNotTargets) {
  const std::string_view lines = R"(
    {"prompt": [{"role": "assistant", "content": "A"}], "completion": "B"}
    {"messages": [{"role": "assistant", "content": "C", "weight": 0},
                  {"role": "assistant", "content": "D"}]})";
  EXPECT_EQ(targets("a.jsonl", lines), "B\3D\3");
}

TEST_F(InputsTest, NamedColumnsWinAndAMisspeltOneIsRefused) {
  recipe.data.columns = {{"prompt", "question"}, {"completion", "answer"}};
  EXPECT_EQ(targets("a.jsonl", R"({"question": "Q", "answer": "A", "text": "other"})"), "A\3");
  recipe.data.columns["completion"] = "anser";
  EXPECT_THAT(refusal(), AllOf(HasSubstr("data.columns"), HasSubstr("`anser`")));
  recipe.data.columns = {{"question", "prompt"}};
  EXPECT_THAT(refusal(), HasSubstr("our name comes first"));
}

TEST_F(InputsTest, ARowThatLacksItsNamedColumnDoesNotFallBackOnAnother) {
  recipe.data.columns = {{"prompt", "question"}, {"completion", "answer"}};
  EXPECT_THAT(refusal("a.jsonl", R"({"question": "Q", "answer": "A", "text": "other"}
                                    {"question": "Q", "answer": null, "text": "other"})"),
              AllOf(HasSubstr("a.jsonl:2: "), HasSubstr("`answer`")));
  recipe.data.train = {{scratch.write("b.jsonl", R"({"question": "Q", "answer": "A"})")},
                       {scratch.write("c.jsonl", R"({"text": "other"})")}};
  EXPECT_EQ(as_text(targets_of(*open().train)), "A\3ther");
}

TEST_F(InputsTest, ABadRowIsNamedByItsLine) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"question": "Q", "answer": "A"})", "columns are: question, answer"},
      {R"({"text": 5})", "must be a string"},
      {R"({"input_ids": [1, 256]})", "the id 256 is outside the model's vocabulary of 256"},
      {R"({"input_ids": [1, 2], "labels": [1, 300]})", "the id 300"},
      {R"({"input_ids": [1, -100]})", "-100 at index 1"},
      {R"({"input_ids": [1, 2.5]})", "2.5 at index 1"},
      {R"({"input_ids": [1, 4294967297]})", "4294967297 at index 1"},
      {R"({"input_ids": [1, 2], "labels": [2]})", "`labels` has 1 entries"},
      {R"({"messages": [{"role": "narrator", "content": "x"}]})", "narrator"},
      {R"({"messages": ["x"]})", "needs `role` and `content`"},
      {R"({"messages": []})", "has no messages"},
      {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", "not text"}};
  for (const auto& [line, cause] : cases) {
    EXPECT_THAT(refusal("a.jsonl", "{\"text\": \"fine\"}\n\n" + line),
                AllOf(HasSubstr("a.jsonl:3: "), HasSubstr(cause)));
  }
}

TEST_F(InputsTest, ALongTextSurvivesItsSeamsAndWindowsLineEnds) {
  for (const std::string_view unit : {"word ", "line\n", "\n", "é", "語"}) {
    std::string text = "x";
    while (text.size() < 50'000) text += unit;
    std::string windows = "\xef\xbb\xbf";
    for (const char byte : text) windows += byte == '\n' ? "\r\n" : std::string(1, byte);
    EXPECT_TRUE(targets("a.txt", windows) == text.substr(1)) << unit;
  }
}

TEST_F(InputsTest, APathThatCannotBeUsedSaysWhy) {
  for (const char* name : {"plays.txt", "splits/gsm_train.jsonl", "splits/gsm_test.jsonl",
                           "formats/a.jsonl", "formats/b.txt", "empty/README.md"}) {
    scratch.write(name, "text");
  }
  const std::vector<std::pair<Path, std::string>> cases{
      {scratch / "play.txt", "did you mean 'plays.txt'"},
      {scratch.write("a.jsonl.zst", "x"), "compressed"},
      {scratch.write("a.csv", "x"), ".jsonl"},
      {scratch.write("alone.bin", "x"), "alone.idx"},
      {scratch.path(), "holds a.csv, which is no text"},
      {scratch / "*.parquet", "no file matches"},
      {scratch / "**/*.txt", "`**` does not search subfolders"},
      {scratch / "alone.*", "list folders and .bin/.idx pairs one by one"},
      {scratch / "splits", "different splits, gsm_test.jsonl and gsm_train.jsonl"},
      {scratch / "formats", "different formats, a.jsonl and b.txt"},
      {scratch / "empty", "holds no data"}};
  for (const auto& [path, cause] : cases) {
    recipe.data.train = {{path}};
    EXPECT_THAT(refusal(), AllOf(HasSubstr("data.train: "), HasSubstr(cause)));
  }
}

TEST_F(InputsTest, AFolderOrAPatternIsOneSourceInTheOrderOfItsNames) {
  scratch.write("my data/train-1.jsonl", numbered_lines(3, 2));
  scratch.write("my data/train-0.JSONL", numbered_lines(1, 2));
  scratch.write("my data/train-2.jsonl", "");
  scratch.write("my data/README.md", "About the data");
  scratch.write("my data/.hidden", "");
  for (const char* name : {"my data", "my data/", "my data/train-*", "*/train-[01].*"}) {
    recipe.data.train = {{scratch / name}};
    EXPECT_THAT(targets_of(*open().train), ElementsAre(1, 2, 3, 4)) << name;
    EXPECT_EQ(open().report["train"].size(), 1);
  }
  recipe.data.train = {{scratch / "my data"}};
  scratch.write("my data/train-3.jsonl", numbered_lines(255, 2));
  EXPECT_THAT(refusal(), HasSubstr("train-3.jsonl:2: the id 256"));
  EXPECT_EQ(targets("a[1].txt", "abc"), "bc");
}

TEST_F(InputsTest, OnlyTextNeedsATokenizer) {
  recipe.data.tokenizer.reset();
  EXPECT_THAT(refusal("a.txt", "text"), HasSubstr("set data.tokenizer"));
  needs.model_folder = scratch.write("model/tokenizer.json", "{}").parent_path();
  EXPECT_EQ(open("a.jsonl", id_lines({{1, 2}})).train->size(), 1);
  EXPECT_THAT(refusal("a.txt", "text"), HasSubstr("set LOCKSTEP_PYTHON"));
}

TEST_F(InputsTest, TheCacheFollowsContentAndSettings) {
  open("a.jsonl", kChat);
  recipe.data.seq_length = 100;
  open("renamed.jsonl", kChat);
  EXPECT_EQ(cached_folders(), 1);
  recipe.data.loss_on = LossOn::all;
  open();
  EXPECT_EQ(cached_folders(), 2);
  EXPECT_EQ(targets("a.txt", "abc"), "bc");
  EXPECT_EQ(targets("a.txt", "abd"), "bd");
  EXPECT_THAT(refusal("bad.jsonl", "{\"text\": \"fine\"}\n{"), HasSubstr("bad.jsonl:2"));
  EXPECT_EQ(cached_folders(), 4);
}

TEST_F(InputsTest, RanksThatStartTogetherGetTheSameRows) {
  recipe.data.train = {{scratch.write("a.txt", std::string(300'000, 'a'))}};
  const auto count_targets = [&] {
    Findings own;
    return targets_of(*open_dataset(recipe, needs, own).train).size();
  };
  std::vector<std::future<size_t>> ranks(4);
  for (auto& rank : ranks) rank = std::async(std::launch::async, count_targets);
  for (auto& rank : ranks) EXPECT_EQ(rank.get(), 299'999);
  EXPECT_EQ(cached_folders(), 1);
}

TEST_F(InputsTest, AMergedFolderTrainsAsItsInputsDo) {
  needs.vocabulary = 100'000;
  const std::vector<Path> files{scratch.write("a.txt", std::string(300, 'a')),
                                scratch.write("b.jsonl", kChat),
                                scratch.write("c.jsonl", id_lines({{65'535, 65'536, 99'999}}))};
  recipe.data.train = {{files[0]}, {files[1]}, {files[2]}};
  const Ids expected = targets_of(*open().train);
  prepare({files[0], files[1]}, scratch / "first/");
  EXPECT_EQ(prepare({scratch / "first", files[2]}, scratch / "first").documents, 3);
  recipe.data.train = {{scratch / "first"}};
  EXPECT_EQ(targets_of(*open().train), expected);

  recipe.data.loss_on = LossOn::all;
  EXPECT_THAT(refusal(), HasSubstr("prepared with the loss on replies"));
  recipe.data.pack = true;
  recipe.data.train = {{scratch / "first/tokens"}};
  open();
  EXPECT_THAT(found(), ElementsAre("data.train mask-not-read"));
}

TEST_F(InputsTest, PreparingNeverReplacesOtherFiles) {
  const Path text = scratch.write("data/a.txt", "text");
  EXPECT_THAT(error_of([&] { prepare({text}, scratch / "data"); }), HasSubstr("would be lost"));
  EXPECT_THAT(error_of([&] { prepare({text}, text); }), HasSubstr("would be lost"));
  prepare({text}, scratch / "out");
  EXPECT_THAT(error_of([&] { prepare({scratch.write("bad.jsonl", "{")}, scratch / "out"); }),
              HasSubstr("bad.jsonl:1"));
  EXPECT_EQ(data::PreparedData(scratch / "out").manifest().tokens, 4);
  scratch.write("out/notes.md", "mine");
  EXPECT_THAT(error_of([&] { prepare({text}, scratch / "out"); }), HasSubstr("would be lost"));
}

TEST_F(InputsTest, APreparedFolderIsCheckedAgainstItsManifestAndTheTokenizer) {
  prepare({scratch.write("a.jsonl", kChat)}, scratch / "out");
  recipe.data.train = {{scratch / "out"}};
  recipe.data.tokenizer = scratch.write("other/tokenizer.json", "{}").parent_path();
  EXPECT_EQ(open().tokenizer_folder, scratch / "other");
  EXPECT_THAT(found(), ElementsAre("data.train other-tokenizer"));
  fs::resize_file(scratch / "out/tokens.mask", 8);
  EXPECT_THAT(refusal(), HasSubstr("disagree"));
  fs::remove(scratch / "out/tokens.mask");
  EXPECT_THAT(refusal(), HasSubstr("tokens.mask"));
  scratch.write("out/manifest.json", R"({"format": "lockstep-prepared-text", "version": 2})");
  EXPECT_THAT(refusal(), HasSubstr("version 2"));
}

}  // namespace
}  // namespace lockstep::testing
