#include "base/finding.h"
#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep {
namespace {

bool is_error(const Finding& finding) { return finding.severity == Severity::error; }

}  // namespace

std::string_view name_of(Severity severity) {
  switch (severity) {
    case Severity::error: return "error";
    case Severity::warning: return "warning";
    case Severity::note: return "note";
  }
  return "";
}

std::string to_string(const Place& place) {
  return place.line > 0 ? fmt::format("{}:{}", place.file, place.line) : place.file;
}

std::string to_string(const Finding& finding) {
  std::string text = to_string(finding.origin.place);
  if (!text.empty()) text += ": ";
  text += fmt::format("{}: ", name_of(finding.severity));
  if (!finding.origin.key.empty()) text += finding.origin.key + ": ";
  return fmt::format("{}{} [{}]", text, finding.message, finding.code);
}

void Findings::add(Finding finding) {
  const auto same = [&](const Finding& other) {
    return other.message == finding.message && other.origin.key == finding.origin.key &&
           other.origin.place == finding.origin.place;
  };
  if (std::ranges::none_of(findings_, same)) findings_.push_back(std::move(finding));
}

void Findings::add_all(const Findings& others) {
  for (const Finding& finding : others.all()) add(finding);
}

void Findings::error(std::string code, Origin origin, std::string message) {
  add({Severity::error, std::move(code), std::move(origin), std::move(message)});
}

void Findings::warning(std::string code, Origin origin, std::string message) {
  add({Severity::warning, std::move(code), std::move(origin), std::move(message)});
}

void Findings::note(std::string code, Origin origin, std::string message) {
  add({Severity::note, std::move(code), std::move(origin), std::move(message)});
}

bool Findings::has_errors() const { return std::ranges::any_of(findings_, is_error); }

int64_t Findings::count(Severity severity) const {
  return std::ranges::count(findings_, severity, &Finding::severity);
}

std::string Findings::describe_errors() const {
  std::string text = "found " + counted(count(Severity::error), "problem");
  for (const Finding& finding : findings_) {
    if (is_error(finding)) text += "\n" + to_string(finding);
  }
  return text;
}

}  // namespace lockstep
