#include "recipe/yaml.h"

#include <gmock/gmock.h>

#include "support/scratch.h"

namespace lockstep {
namespace {

using testing::error_of;
using ::testing::HasSubstr;
using testing::Scratch;

Node parse(std::string_view text) {
  Findings findings;
  return parse_yaml(text, "a.yaml", findings);
}

std::string refusal(std::string_view text) {
  return error_of([&] { parse(text); });
}

TEST(Yaml, TypesOnlyUnquotedScalars) {
  const Node list = parse(R"([True, off, ~, 1e-4, 1.e-6, -.5, +3, 8_000, 8000000000, 0-2, "1, 0",
                              '12', !!str 12, 1e-4x, 010, .inf, nan, 1e999, 1f1b, -])");
  EXPECT_EQ(to_json(list).dump(),
            R"([true,false,null,0.0001,1e-06,-0.5,3,8000,8000000000,"0-2","1, 0",)"
            R"("12","12","1e-4x","010",".inf","nan","1e999","1f1b","-"])");
  EXPECT_EQ(parse("split: 1, 0, 0").find("split")->scalar, "1, 0, 0");
}

TEST(Yaml, RemembersKeysAndLines) {
  const Node tree = parse("# note\na:\n  b:\n    - 1\n    - c: 2\n");
  const Node& list = *tree.find_value("a.b");
  EXPECT_EQ(list.origin.key, "a.b");
  EXPECT_EQ(list.origin.place, (Place{"a.yaml", 3}));
  EXPECT_EQ(list.children[1].find("c")->origin.key, "a.b.c");
  EXPECT_EQ(list.children[1].find("c")->origin.place.line, 5);
}

TEST(Yaml, OwnKeysWinOverMergedOnesAndEarlierMergesOverLater) {
  const Node tree = parse("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: *a");
  EXPECT_EQ(to_json(*tree.find("c")).dump(), R"({"x":3,"y":1,"z":2})");
  EXPECT_EQ(tree.find_value("d.x")->origin.key, "d.x");
}

TEST(Yaml, TheLastDuplicateWinsWithAWarning) {
  Findings findings;
  const Node tree = parse_yaml("a:\n  b: 1\n  b: 2\n", "a.yaml", findings);
  EXPECT_EQ(tree.find_value("a.b")->scalar, 2);
  ASSERT_EQ(findings.all().size(), 1);
  EXPECT_THAT(to_string(findings.all()[0]),
              HasSubstr("a.yaml:3: warning: a.b: is also set on line 2"));
}

TEST(Yaml, ReadsEveryEncodingAndLineEnding) {
  const std::string text = "a: 1\r\nb: x\r\n";
  std::string little = "\xFF\xFE";
  std::string big = "\xFE\xFF";
  for (const char letter : text) {
    little += {letter, '\0'};
    big += {'\0', letter};
  }
  for (const std::string& encoded :
       {text, "\xEF\xBB\xBF" + text, little, big, text + "---\n", std::string("a: 1\rb: x\r")}) {
    EXPECT_EQ(to_json(parse(encoded)).dump(), R"({"a":1,"b":"x"})");
    EXPECT_EQ(parse(encoded).find("b")->origin.place.line, 2);
  }
}

TEST(Yaml, RefusesWhatIsNotOneDocumentOfText) {
  EXPECT_THAT(refusal("a: 1\nb: [1, 2\nc: 3"), HasSubstr("a.yaml:3: not valid YAML"));
  EXPECT_THAT(refusal("a: \"open\nb: 2\n"), HasSubstr("never closed"));
  EXPECT_THAT(refusal("a: 1\n---\na: 2"), HasSubstr("a.yaml:3: a recipe is one YAML document"));
  EXPECT_THAT(refusal("a:\n\tb: 1\n\tc: 2"), HasSubstr("line 2 has a tab"));
  EXPECT_THAT(refusal("a:\u00A01\nb: 2"), HasSubstr("line 1 has a no-break space"));
  EXPECT_THAT(refusal(","), HasSubstr("a.yaml:1"));
  EXPECT_THAT(refusal("a: caf\xE9"), HasSubstr("UTF-8"));
  EXPECT_THAT(refusal("a: !include b.yaml"), HasSubstr("'!include'"));
  EXPECT_THAT(refusal("[1]: 2"), HasSubstr("a key must be a name"));
  EXPECT_THAT(refusal("<<: 1"), HasSubstr("takes a map"));
  EXPECT_THAT(refusal("a: &a [*a]"), HasSubstr("inside the value that it names"));
}

TEST(Yaml, LimitsSizeDepthAndAliasExpansion) {
  EXPECT_THAT(refusal(std::string(5 << 20, ' ')), HasSubstr("too large"));
  EXPECT_THAT(refusal(std::string(100, '[') + std::string(100, ']')), HasSubstr("nest more than"));
  std::string doubling = "a0: &a0 [x, x]\n";
  std::string deepening = "a0: &a0 []\n";
  for (int level = 1; level < 80; ++level) {
    doubling += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", level, level - 1);
    deepening += fmt::format("a{0}: &a{0} [*a{1}]\n", level, level - 1);
  }
  EXPECT_THAT(refusal(doubling), HasSubstr("aliases expanded"));
  EXPECT_THAT(refusal(deepening), HasSubstr("nest more than"));
}

TEST(JsonFile, KeepsValuesAndLines) {
  const Scratch scratch;
  const std::string text = "{\n \"a\": 1,\n \"b\": {\n  \"c\": [\n   2.5\n  ],\n  \"d\": null}\n}";
  const Node tree = read_json_file(scratch.write("config.json", text));
  EXPECT_EQ(to_json(tree), Json::parse(text));
  EXPECT_EQ(tree.find("a")->origin.place.line, 2);
  EXPECT_EQ(tree.find_value("b.c")->origin.key, "b.c");
  EXPECT_EQ(tree.find_value("b.c")->children[0].origin.place.line, 5);
  EXPECT_THAT(error_of([&] { read_json_file(scratch.write("bad.json", "{\n\"a\": x}")); }),
              HasSubstr("bad.json:2: not valid JSON"));
}

TEST(Node, MergesMapsAndReplacesTheRest) {
  const Node result =
      merged(parse("{a: {b: 1, c: [1, 2]}, d: 1}"), parse("{a: {c: [3]}, d: null}"));
  EXPECT_EQ(to_json(result).dump(), R"({"a":{"b":1,"c":[3]},"d":null})");
}

}  // namespace
}  // namespace lockstep
