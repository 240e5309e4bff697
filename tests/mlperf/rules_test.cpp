#include <gmock/gmock.h>

#include "mlperf/compliance.h"
#include "mlperf/rules/values.h"
#include "support/scratch.h"

namespace lockstep::mlperf {
namespace {

using ::testing::Contains;
using testing::error_of;
using ::testing::HasSubstr;

Json value_of(std::string_view source) {
  Scope scope;
  return run_snippet(parse_statements(source), scope);
}

TEST(Snippets, HavePythonsMeaning) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"2 + 3 * 4 - 6 / 4", "12.5"},
      {"-2 ** 2", "-4"},
      {"2 ** 3 ** 2", "512"},
      {"[-7 // 2, -7 % 3, 7.5 % 2, 2 ** -1]", "[-4, 2, 1.5, 0.5]"},
      {"[1 < 2 < 2, 1 < 2 <= 2.0, True == 1.0, '1' == 1]", "[false, true, true, false]"},
      {"not 1 in [1]", "false"},
      {"(1 in [2]) | ('a' in {'a': 0})", "true"},
      {"['b' in 'abc', 1 not in [True], None is not None]", "[true, false, false]"},
      {"[0 or 'x', '' and s['absent'], 1 if [] else 2]", R"(["x", "", 2])"},
      {"int(math.ceil(262_144 / 2304)) * 2304", "262656"},
      {"[is_integer(2.000001), is_integer(2.1), abs(-3), min(9e99, 4)]", "[true, false, 3, 4]"},
      {"s.update({\n 'a': 1,  # one\n}); s['b'] = s['a'] + 1\n[s['b'], s.get('c')]", "[2, null]"},
      {"'{}_{}.yaml'.format('closed', 6)", R"("closed_6.yaml")"}};
  for (const auto& [source, expected] : cases) {
    EXPECT_EQ(to_python_json(value_of(source)), expected) << source;
  }
}

TEST(Snippets, RaiseWherePythonWould) {
  for (const char* source : {"None < 1", "s['absent']", "1 / 0", "'a' in None", "[] in s",
                             "1.0 | 1", "is_integer('2')", "v['value']", "[1][1]"}) {
    EXPECT_THROW(value_of(source), Raised) << source;
  }
}

TEST(Snippets, SyntaxThatIsNotKnownIsRefusedBeforeAnythingRuns) {
  std::string long_sum = "1";
  while (long_sum.size() <= kMaxSnippetTokens) long_sum += "+1";
  const std::vector<std::string> sources{
      "import math",    "print(1)",       "x = 1",
      "v['value'] = 1", "[x for x in s]", "lambda: 1",
      "s.keys()",       "f'{s}'",         "'a\\n'",
      "(1, 2)",         "1 if True",      "s['a'] += 1",
      "ll.full_string", "min(1)",         "'{0}'.format(1)",
      "True or len(s)", long_sum,         std::string(100, '(') + "1" + std::string(100, ')')};
  for (const std::string& source : sources) {
    EXPECT_THROW(parse_statements(source), InputError) << source;
  }
  EXPECT_THROW(parse_condition("s['a'] = 1"), InputError);
}

TEST(Snippets, StateCannotGrowWithoutBound) {
  Scope scope{.state = {{"a", 1}}};
  const Snippet doubling = parse_statements("s['a'] = [s['a'], s['a']]");
  EXPECT_THROW(for (int record = 0; record < 20; ++record) run_snippet(doubling, scope), Raised);
}

class OwnRules : public ::testing::Test {
 protected:
  void write_rules(const std::string& name, std::string_view text) const {
    scratch_.write("compliance_checker/training_1.0.0/" + name, text);
  }

  /// "line code" for each error.
  std::vector<std::string> errors_for(
      const std::vector<std::pair<std::string, Json>>& values) const {
    std::string text;
    for (const auto& [key, value] : values) text += to_string(Record{.key = key, .value = value});
    Rulebook rulebook(scratch_.path(), "1.0.0");
    const Findings findings = check_log(parse_log(text, "log"), rulebook);
    std::vector<std::string> errors;
    for (const Finding& finding : findings.all()) {
      if (finding.severity != Severity::error) continue;
      errors.push_back(fmt::format("{} {}", finding.origin.place.line, finding.code));
    }
    return errors;
  }

  testing::Scratch scratch_;
};

using Errors = std::vector<std::string>;

TEST_F(OwnRules, ALaterFileWithdrawsFailuresOfItsKeys) {
  write_rules("common.yaml", R"yaml(
- KEY: {NAME: a, REQ: AT_LEAST(2), FIRST_CHECK: "v['value'] == 1", POST: "s['last'] = v['value']"}
- KEY: {NAME: b, CHECK: "v['value'] == 1", POST: "enqueue_config('training_1.0.0/next.yaml')"}
- END: {CHECK: "s['last'] < 5"}
)yaml");
  write_rules("next.yaml", "- KEY: {NAME: b, CHECK: \"v['value'] == 2\"}");
  EXPECT_EQ(errors_for({{"a", 1}, {"a", 4}, {"b", 2}}), Errors{});
  EXPECT_EQ(errors_for({{"a", 1}, {"a", 4}, {"b", 1}}), Errors{"3 rule-failed"});
  EXPECT_EQ(errors_for({{"a", 7}}), (Errors{"1 rule-failed", "0 missing-key", "0 rule-failed"}));
}

TEST_F(OwnRules, ARuleThatCannotBeFollowedIsRefusedAtItsLine) {
  for (const char* field : {"CHECK: len(s) > 0", "REQ: AT_MOST_ONE", "LAST_CHECK: True"}) {
    write_rules("common.yaml", fmt::format("- KEY:\n    NAME: never_logged\n    {}\n", field));
    EXPECT_THAT(error_of([&] { errors_for({{"a", 1}}); }),
                HasSubstr("common.yaml:3: cannot follow"));
  }
}

TEST_F(OwnRules, FilesAreFollowedNeitherInCirclesNorOutOfTheFolder) {
  write_rules("common.yaml", "- KEY: {NAME: a, POST: \"enqueue_config(v['value'])\"}");
  scratch_.write("outside.yaml", "[]");
  EXPECT_THAT(errors_for({{"a", "../outside.yaml"}}), Contains("0 no-rules"));
  EXPECT_THAT(error_of([&] { errors_for({{"a", "training_1.0.0/common.yaml"}}); }),
              HasSubstr("circle"));
}

TEST_F(OwnRules, AnAbsentRulesetIsRefusedNamingThoseThatExist) {
  write_rules("common.yaml", "");
  EXPECT_THAT(error_of([&] { Rulebook(scratch_.path(), "6.0").first_rule_file(); }),
              HasSubstr("--ruleset may be 1.0.0"));
}

}  // namespace
}  // namespace lockstep::mlperf
