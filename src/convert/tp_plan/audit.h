#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/finding.h"
#include "convert/tp_plan/coverage.h"
#include "convert/tp_plan/inputs.h"

namespace lockstep::tp {

/// What a transformers plan would do to a model.
struct Audit {
  Coverage coverage;
  std::optional<int64_t> degree;
  std::vector<int64_t> working_degrees;  ///< Above 1.
  Findings findings;

  bool passed() const { return !findings.has_errors(); }
};

/// `findings` are those of reading the plan.
Audit audit_plan(const ModelShapes& model, const WrittenPlan& plan, std::optional<int64_t> degree,
                 Findings findings = {});

std::string to_text(const Audit& audit);
Json to_json(const Audit& audit);

}  // namespace lockstep::tp
