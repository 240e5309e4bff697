#include "mlperf/compliance.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "base/text.h"
#include "mlperf/rules/values.h"

namespace lockstep::mlperf {
namespace {

constexpr size_t kMostRuleFiles = 64;

/// "common.yaml:12"
std::string cite(const Place& place) {
  return to_string(Place{Path(place.file).filename(), place.line});
}

std::string describe_record(const Record& record, const Rule& rule) {
  const bool reads_metadata = rule.snippet.source.find("metadata") != std::string::npos;
  if (reads_metadata) return "the metadata " + shown(record.metadata);
  const bool reads_value = rule.snippet.source.find("v[") != std::string::npos;
  return reads_value ? "the value " + shown(record.value) : "this record";
}

/// A log's failures under the files read so far. One that repeats is told once, with a count.
class Failures {
 public:
  /// Whether a later file that has rules for the same key withdraws the failure.
  enum class Standing : uint8_t { replaceable, final };

  void add(Standing standing, const Place& rule, Finding finding) {
    const auto same = std::ranges::find_if(entries_, [&](const Entry& entry) {
      return entry.rule == rule && entry.finding.code == finding.code && entry.standing == standing;
    });
    if (same != entries_.end()) {
      ++same->repeats;
    } else {
      entries_.push_back({standing, rule, std::move(finding)});
    }
  }

  void withdraw(const std::string& key) {
    std::erase_if(entries_, [&](const Entry& entry) {
      return entry.standing == Standing::replaceable && entry.finding.origin.key == key;
    });
  }

  void report(Findings& findings) const {
    for (Entry entry : entries_) {
      if (entry.repeats > 0) {
        entry.finding.message += "; likewise in " + counted(entry.repeats, "later line");
      }
      findings.add(std::move(entry.finding));
    }
  }

 private:
  struct Entry {
    Standing standing;
    Place rule;
    Finding finding;
    int64_t repeats = 0;
  };
  std::vector<Entry> entries_;
};

/// One rule file's pass over the log.
class RulePass {
 public:
  RulePass(const Log& log, Failures& failures) : log_(log), failures_(failures) {}

  /// Returns the files that the rules ask for next.
  std::vector<std::string> run(const RuleFile& file) {
    perform(file.begin.before, Standing::final);
    for (const RuleBlock& block : file.keys) failures_.withdraw(block.key);
    for (const Record& record : log_.records) {
      const auto block = std::ranges::find(file.keys, record.key, &RuleBlock::key);
      scope_.record = &record;
      if (block != file.keys.end()) visit(*block);
    }
    scope_.record = nullptr;
    for (const RuleBlock& block : file.keys) {
      require_one_success(block);
      count(block);
    }
    perform(file.end.before, Standing::final);
    require(file.end.checks, Standing::final);
    return scope_.enqueued;
  }

 private:
  using Standing = Failures::Standing;

  void visit(const RuleBlock& block) {
    const bool is_first = seen_.insert(block.key).second;
    if (is_first || block.key.find("submission_") == std::string::npos) {
      perform(block.before, Standing::replaceable);
      require(block.checks, Standing::replaceable);
      perform(block.after, Standing::replaceable);
    }
    if (is_first) require(block.first_checks, Standing::replaceable);
    for (const Rule& rule : block.at_least_one_checks) {
      // An exception here ends the official checker, so nothing can withdraw it.
      if (attempt(rule, Standing::final) == true) satisfied_.insert(block.key);
    }
  }

  /// Whether the rule's value is true, unless it raises, which is a failure.
  std::optional<bool> attempt(const Rule& rule, Standing standing) {
    try {
      return is_true(run_snippet(rule.snippet, scope_));
    } catch (const Raised& raised) {
      fail(standing, rule.place, "rule-raised", here(),
           fmt::format("`{}` cannot be applied: {}", rule.snippet.source, raised.what()));
      return std::nullopt;
    }
  }

  void perform(const std::vector<Rule>& rules, Standing standing) {
    for (const Rule& rule : rules) attempt(rule, standing);
  }

  void require(const std::vector<Rule>& rules, Standing standing) {
    for (const Rule& rule : rules) {
      if (attempt(rule, standing).value_or(true)) continue;
      const Record* record = scope_.record;
      fail(standing, rule.place, "rule-failed", here(),
           fmt::format("{} fails `{}`", record ? describe_record(*record, rule) : "the log",
                       rule.snippet.source));
    }
  }

  void require_one_success(const RuleBlock& block) {
    if (!seen_.contains(block.key) || satisfied_.contains(block.key)) return;
    const Record& last = *log_.find_last(block.key);
    for (const Rule& rule : block.at_least_one_checks) {
      fail(Standing::final, rule.place, "target-missed", origin_of(last),
           fmt::format("no record meets `{}`; the last has the value {}", rule.snippet.source,
                       shown(last.value)));
    }
  }

  void count(const RuleBlock& block) {
    const auto& [least, is_exactly_one, alternatives] = block.occurrence;
    const std::vector<const Record*> records = log_.find_all(block.key);
    const Origin whole_log{block.key, {log_.file}};
    if (!alternatives.empty()) {
      const auto is_logged = [&](const std::string& key) { return seen_.contains(key); };
      if (!records.empty() || std::ranges::any_of(alternatives, is_logged)) return;
      fail(Standing::final, block.place, "missing-key", whole_log,
           fmt::format("is not logged, nor is {}; one must be", fmt::join(alternatives, " or ")));
    } else if (std::cmp_less(records.size(), least)) {
      fail(Standing::replaceable, block.place, "missing-key", whole_log,
           fmt::format("is logged {}, but must be {} {}", counted(std::ssize(records), "time"),
                       is_exactly_one ? "exactly" : "at least", counted(least, "time")));
    } else if (is_exactly_one && records.size() > 1) {
      report_repeats(block, records);
    }
  }

  void report_repeats(const RuleBlock& block, const std::vector<const Record*>& records) {
    const Record& first = *records.front();
    const auto other = std::ranges::find_if(
        records, [&](const Record* record) { return !is_same(record->value, first.value); });
    if (other != records.end()) {
      fail(Standing::replaceable, block.place, "conflicting-key", origin_of(**other),
           fmt::format("is {} here and {} in line {}, but must be logged once",
                       shown((*other)->value), shown(first.value), first.line));
      return;
    }
    failures_.add(Standing::replaceable, block.place,
                  {Severity::warning, "repeated-key", origin_of(*records[1]),
                   fmt::format("is logged {} times, though it should be once; the official checker "
                               "passes equal values, but not under --werror",
                               records.size())});
  }

  void fail(Standing standing, const Place& rule, std::string code, Origin origin,
            const std::string& message) {
    failures_.add(standing, rule,
                  {Severity::error, std::move(code), std::move(origin),
                   fmt::format("{} ({})", message, cite(rule))});
  }

  Origin origin_of(const Record& record) const { return {record.key, {log_.file, record.line}}; }
  Origin here() const {
    return scope_.record ? origin_of(*scope_.record) : Origin{"", {log_.file}};
  }

  const Log& log_;
  Failures& failures_;
  Scope scope_;
  std::set<std::string> seen_;       ///< Keys that this file has rules for, and that were logged.
  std::set<std::string> satisfied_;  ///< Keys whose ATLEAST_ONE_CHECK has held.
};

void apply_rules(const Log& log, Rulebook& rulebook, Findings& findings) {
  Failures failures;
  std::deque<std::string> queue{rulebook.first_rule_file()};
  for (size_t files = 1; !queue.empty(); ++files, queue.pop_front()) {
    if (files > kMostRuleFiles) {
      throw InputError("the rules in {} ask for more than {} files; do they go in a circle?",
                       rulebook.folder().string(), kMostRuleFiles);
    }
    if (const RuleFile* file = rulebook.find(queue.front())) {
      std::ranges::copy(RulePass(log, failures).run(*file), std::back_inserter(queue));
    } else {
      findings.error("no-rules", {"", {log.file}},
                     fmt::format("its division and benchmark call for the rules {}, which {} lacks",
                                 shown(queue.front()), rulebook.folder().string()));
    }
  }
  failures.report(findings);
}

}  // namespace

Findings check_log(const Log& log, Rulebook& rulebook) {
  Findings findings;
  if (!log.unreadable.empty()) {
    const auto& [line, cause] = log.unreadable.front();
    const int64_t more = std::ssize(log.unreadable) - 1;
    findings.error(
        "unreadable-record", {"", {log.file, line}},
        cause + (more > 0 ? "; nor can " + counted(more, "later line") + " be read" : ""));
  }
  if (log.records.empty()) {
    rulebook.first_rule_file();
    findings.error("no-records", {"", {log.file}},
                   fmt::format("no line holds '{}' and a record; is this an MLPerf log?", kMarker));
    return findings;
  }
  apply_rules(log, rulebook, findings);
  warn_of_loopholes(log, findings);
  return findings;
}

}  // namespace lockstep::mlperf
