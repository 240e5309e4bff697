#include "convert/tp_plan/audit.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/table.h"
#include "base/text.h"
#include "convert/tp_plan/checks.h"
#include "recipe/finding_report.h"

namespace lockstep::tp {
namespace {

std::vector<const Kind*> kinds_under(const Coverage& coverage, size_t rule) {
  std::vector<const Kind*> kinds;
  for (const Kind& kind : coverage.kinds) {
    if (kind.rule == rule || std::ranges::count(kind.enclosing_rules, rule) > 0) {
      kinds.push_back(&kind);
    }
  }
  return kinds;
}

/// The largest first.
std::vector<const Kind*> whole_kinds(const Coverage& coverage) {
  std::vector<const Kind*> kinds;
  for (const Kind& kind : coverage.kinds) {
    if (!coverage.is_split(kind)) kinds.push_back(&kind);
  }
  std::ranges::stable_sort(kinds, std::greater{}, &Kind::elements);
  return kinds;
}

int64_t elements_in(const std::vector<const Kind*>& kinds) {
  int64_t elements = 0;
  for (const Kind* kind : kinds) elements += kind->elements();
  return elements;
}

std::string describe_kind(const Kind& kind) {
  return fmt::format("{} × {} {}", with_commas(kind.count), kind.name, kind.shape);
}

bool is_worth_listing(const Rule& rule) { return !rule.is_implied || rule.tensors > 0; }

std::string rules_table(const Coverage& coverage) {
  std::vector<Table::Row> rows{{"rule", "style", "matches"}};
  for (size_t index = 0; index < coverage.rules.size(); ++index) {
    const Rule& rule = coverage.rules[index];
    if (!is_worth_listing(rule)) continue;
    Table::Row row{rule.written.pattern + (rule.is_implied ? " (implied)" : ""), rule.written.style,
                   "nothing"};
    if (rule.tensors == 0) rows.push_back(row);
    for (const Kind* kind : kinds_under(coverage, index)) {
      row.back() = describe_kind(*kind);
      rows.push_back(std::exchange(row, {"", "", ""}));
    }
  }
  return to_string(Table{std::vector(3, Table::Align::left), rows});
}

std::string whole_table(const Coverage& coverage) {
  const std::vector<const Kind*> kinds = whole_kinds(coverage);
  std::string text =
      fmt::format("Whole on every rank: {:.1f}% of {} weights\n",
                  100 * coverage.share_of(elements_in(kinds)), with_commas(coverage.elements));
  for (const Kind* kind : kinds) {
    text += fmt::format("{:6.1f}%  {}\n", 100 * coverage.share_of(kind->elements()),
                        describe_kind(*kind));
  }
  return text;
}

Json kinds_json(const std::vector<const Kind*>& kinds) {
  Json list = Json::array();
  for (const Kind* kind : kinds) {
    list.push_back({{"name", kind->name},
                    {"shape", kind->shape},
                    {"tensors", kind->count},
                    {"elements", kind->elements()}});
  }
  return list;
}

Json line_or_null(const Place& place) { return place.line > 0 ? Json(place.line) : Json(); }

Json rules_json(const Coverage& coverage) {
  Json rules = Json::array();
  for (size_t index = 0; index < coverage.rules.size(); ++index) {
    const Rule& rule = coverage.rules[index];
    if (!is_worth_listing(rule)) continue;
    rules.push_back({{"pattern", rule.written.pattern},
                     {"style", rule.written.style},
                     {"line", line_or_null(rule.written.origin.place)},
                     {"implied", rule.is_implied},
                     {"tensors", rule.tensors},
                     {"matches", kinds_json(kinds_under(coverage, index))}});
  }
  return rules;
}

}  // namespace

Audit audit_plan(const ModelShapes& model, const WrittenPlan& plan, std::optional<int64_t> degree,
                 Findings findings) {
  const auto count = [&](std::string_view key) -> std::optional<int64_t> {
    const Node* value = config_value(model, plan, key);
    if (value == nullptr || !value->scalar.is_number_integer()) return std::nullopt;
    const auto number = value->scalar.get<int64_t>();
    return number > 0 ? std::optional(number) : std::nullopt;
  };
  Audit audit{.coverage = cover(model, plan), .degree = degree, .findings = std::move(findings)};
  check_rules(audit.coverage, audit.findings);
  const auto matches = [](const Rule& rule) { return !rule.is_implied && rule.tensors > 0; };
  if (std::ranges::none_of(audit.coverage.rules, matches)) {
    audit.findings.error("plan-unmatched", {"", {audit.coverage.plan_file}},
                         "no rule matches any tensor, so nothing would be split as it says; write "
                         "the plan in this model's names");
  }
  check_whole_tensors(audit.coverage, audit.findings);
  check_pairs(audit.coverage, audit.findings);
  const HeadCounts heads{count("num_attention_heads"), count("num_key_value_heads")};
  audit.working_degrees = check_division(audit.coverage, heads, degree, audit.findings);
  return audit;
}

std::string to_text(const Audit& audit) {
  std::string text =
      fmt::format("{}\n{}\n", rules_table(audit.coverage), whole_table(audit.coverage));
  if (!audit.working_degrees.empty()) {
    text += fmt::format("Degrees that divide every split: {}\n\n",
                        fmt::join(audit.working_degrees, ", "));
  }
  for (const Finding& finding : audit.findings.all()) text += to_string(finding) + "\n";
  return fmt::format("{}The plan {}: {}\n", text, audit.passed() ? "passes" : "fails",
                     count_findings(audit.findings));
}

Json to_json(const Audit& audit) {
  const std::vector<const Kind*> whole = whole_kinds(audit.coverage);
  return {{"passed", audit.passed()},
          {"degree", audit.degree ? Json(*audit.degree) : Json()},
          {"degrees", audit.working_degrees},
          {"prefix", audit.coverage.prefix},
          {"elements", audit.coverage.elements},
          {"whole_share", audit.coverage.share_of(elements_in(whole))},
          {"rules", rules_json(audit.coverage)},
          {"whole", kinds_json(whole)},
          {"findings", to_json(audit.findings)}};
}

}  // namespace lockstep::tp
