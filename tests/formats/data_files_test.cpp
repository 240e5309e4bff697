#include <gmock/gmock.h>

#include "formats/indexed_tokens.h"
#include "formats/tables.h"
#include "formats/text_file.h"
#include "support/scratch.h"

namespace lockstep::testing {
namespace {

using namespace std::string_literals;
using ::testing::AllOf;
using ::testing::HasSubstr;

/// Each row as "line:row ".
std::string rows_of(std::string_view content) {
  const Scratch scratch;
  std::string rows;
  read_json_rows(scratch.write("a.jsonl", content), [&](const Json& row, int64_t line) {
    rows += fmt::format("{}:{} ", line, row.dump());
  });
  return rows;
}

std::string repeated(std::string_view unit, size_t times) {
  std::string text;
  for (size_t done = 0; done < times; ++done) text += unit;
  return text;
}

TEST(JsonRows, ARowOrAGapMayEndAnywhereInABlockOfTheFile) {
  constexpr size_t kBlock = size_t{1} << 18;
  for (size_t length = kBlock - 12; length < kBlock + 2; ++length) {
    const std::string row = fmt::format(R"({{"a":"{}\""}})", std::string(length, 'x'));
    EXPECT_TRUE(rows_of(fmt::format("{0}\n{0}", row)) == fmt::format("1:{0} 2:{0} ", row))
        << length;
    EXPECT_EQ(rows_of(std::string(length + 8, ' ') + "[{}]"), "1:{} ") << length;
  }
}

TEST(JsonRows, ReadsFilesAsPeopleSaveThem) {
  const std::string expected = R"(1:{"a":"}\"\\"} 3:{"b":[{}]} )";
  for (const std::string_view layout :
       {"{}\n\n{}", "\xef\xbb\xbf{}\r\n \r\n{}\r\n", "[{},\n\n{}]\n", "{},\n\n{},\n",
        "{}\n\n\xef\xbb\xbf{}\n"}) {
    EXPECT_EQ(rows_of(fmt::format(fmt::runtime(layout), R"({"a": "}\"\\"})", "{\"b\":\n[{}]}")),
              expected);
  }
  EXPECT_EQ(rows_of(""), "");
  EXPECT_EQ(rows_of(" [ ] "), "");
}

TEST(JsonRows, NamesTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{}\n{\"a\": 1\n{\"a\": 2}\n", "a.jsonl:2: the row is not valid JSON"},
      {"{}\n{\"a\": \"cut\n{}", "a.jsonl:2: the row is not valid JSON"},
      {"{}\n{'a': 1}", "a.jsonl:2: the row is not valid JSON"},
      {"{}\n{\"a\":" + std::string(100'000, '['), "a.jsonl:2: values nest more than 64 deep"},
      {"{}\n{" + repeated("\"a\": 1, ", 10'001), "a.jsonl:2: an object has more than 10000 keys"},
      {"{}\nplain text", "a.jsonl:2: expected a JSON object"},
      {"[{},\n{}", "no closing `]`"},
      {"[{}]\n[{}]", "a.jsonl:2: more follows"},
      {"{}\n{\"a\": \"caf\xe9\"}", "a.jsonl:2: the byte 0xe9 is not UTF-8"},
      {"\xff\xfe{\0}"s, "its UTF-16 text is cut short"},
      {"\xff\xfe\0\0{\0\0\0"s, "is in UTF-32"},
      {"\0{\0}"s, "is in UTF-16BE"}};
  for (const auto& [content, cause] : cases) {
    EXPECT_THAT(error_of([&] { rows_of(content); }), HasSubstr(cause));
  }
}

TEST(Utf8, AgreesWithTheJsonLibrary) {
  for (int lead = 0x7f; lead <= 0xff; ++lead) {
    for (const int second : {0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0}) {
      for (const size_t more : {0, 1, 2}) {
        const std::string text =
            std::string{static_cast<char>(lead), static_cast<char>(second)}.append(more, '\x80');
        EXPECT_EQ(valid_utf8_prefix(text) == text.size(), Json::accept('"' + text + '"'));
      }
    }
  }
}

TEST(IndexedTokens, ADocumentTooLongForOneSequenceBecomesSeveral) {
  const Scratch scratch;
  const int64_t length = (int64_t{1} << 32) + 7;
  write_index(scratch / "a", TokenType::i32, std::vector<int64_t>{length, 0, 2});
  std::filesystem::resize_file(scratch.write("a.bin", ""), 4 * (length + 2));
  const IndexedTokens tokens(scratch / "a");
  EXPECT_EQ(tokens.documents(), 3);
  EXPECT_EQ(tokens.sequences(), 5);
  EXPECT_EQ(tokens.tokens(), length + 2);
  EXPECT_EQ(tokens.position(tokens.first_sequence(2)), length);
}

TEST(IndexedTokens, ADamagedPairIsRefused) {
  const Scratch scratch;
  write_index(scratch / "a", TokenType::u16, std::vector<int64_t>{2, 3});
  const std::string index = read_file(scratch / "a.idx");
  const auto opening = [&] { return error_of([&] { return IndexedTokens(scratch / "a"); }); };
  scratch.write("a.bin", std::string(9, 'x'));
  EXPECT_THAT(opening(), AllOf(HasSubstr("sequence 1"), HasSubstr("9 bytes")));
  scratch.write("a.bin", std::string(10, 'x'));
  EXPECT_EQ(opening(), "(no error)");
  for (size_t size = 0; size < index.size(); ++size) {
    OutputFile(scratch / "a.idx").write(index.substr(0, size));
    EXPECT_THAT(opening(), HasSubstr("a.idx")) << size;
  }
  const size_t document_starts = index.size() - (3 * sizeof(int64_t));
  for (size_t offset = 0; offset < document_starts; ++offset) {
    OutputFile(scratch / "a.idx").write(std::string(index).replace(offset, 1, "\xff"));
    EXPECT_THAT(opening(), HasSubstr("a.idx")) << offset;
  }
}

}  // namespace
}  // namespace lockstep::testing
