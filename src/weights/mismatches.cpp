#include "weights/mismatches.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "formats/safetensors.h"

namespace lockstep {

std::string list_some(const std::string& heading, const std::vector<std::string>& items) {
  constexpr int64_t kShown = 6;
  const int64_t count = std::ssize(items);
  if (count == 0) return "";
  std::string text = fmt::format("\n  {} ({}):", heading, with_commas(count));
  for (int64_t index = 0; index < std::min(count, kShown); ++index) text += "\n    " + items[index];
  if (count > kShown) text += fmt::format("\n    and {} more", with_commas(count - kShown));
  return text;
}

bool is_plain_real(at::ScalarType dtype) {
  return at::isFloatingType(dtype) && c10::elementSize(dtype) > 1;
}

bool suits(const ParamSpec& spec, at::ScalarType dtype) {
  if (spec.storage == Storage::int64) return at::isIntegralType(dtype, /*includeBool=*/false);
  return is_plain_real(dtype);
}

void Mismatches::missing(const std::string& name, const Shape& needed) {
  missing_.push_back(fmt::format("{} {}", name, needed));
}

void Mismatches::absent(const ParamSpec& spec) { absent_.push_back(spec.name); }

void Mismatches::extra(const std::string& name, const Shape& stored) {
  extra_.push_back(fmt::format("{} {}", name, stored));
}

void Mismatches::misshapen(const std::string& name, const Shape& stored, const Shape& needed) {
  misshapen_.push_back(fmt::format("{} is {}, but the model needs {}", name, stored, needed));
}

void Mismatches::mistyped(const ParamSpec& spec, const std::string& name, at::ScalarType stored) {
  const std::string_view real = at::isFloatingType(stored) ? "unquantised" : "real";
  mistyped_.push_back(fmt::format("{} is {}, but the model needs {} numbers", name,
                                  dtype_name(stored),
                                  spec.storage == Storage::int64 ? "whole" : real));
}

bool Mismatches::lacks_prediction_layer() const {
  const auto is_in_layer = [](const std::string& name) { return name.starts_with("mtp."); };
  const int64_t declared = std::ranges::count_if(model_.params, is_in_layer, &ParamSpec::name);
  return declared > 0 && std::ranges::count_if(absent_, is_in_layer) == declared;
}

void Mismatches::throw_if_any(const Path& source) const {
  const std::string faults = list_some("missing tensors", missing_) +
                             list_some("extra tensors, for which the model has no place", extra_) +
                             list_some("tensors of another shape", misshapen_) +
                             list_some("tensors of another kind of number", mistyped_);
  if (faults.empty()) return;
  const std::string_view way_out =
      lacks_prediction_layer()
          ? "They lack the whole multi-token prediction layer; "
            "`model.config.num_nextn_predict_layers=0` trains without that layer"
          : "Make `model.config` describe these weights; or, to train this model from fresh "
            "weights, set `model.from` to its config.json and `output` to a new folder";
  throw MisfitWeights(
      fmt::format("the weights in {} do not fit the model:{}", source.string(), faults), way_out);
}

}  // namespace lockstep
