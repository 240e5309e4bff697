#include "convert/difference.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <functional>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "convert/open_model.h"
#include "weights/file_tensors.h"

namespace lockstep {
namespace {

using DifferenceKind = TensorDifference::Kind;

struct ComparedTensor {
  Shape shape;
  at::ScalarType dtype = at::kFloat;
  /// Returns the reader of some rows of its matrix, in that dtype.
  std::function<std::function<at::Tensor(const Range&)>()> open;
  Box matrix;
};

std::map<std::string, ComparedTensor> tensors_to_compare(OpenModel& model) {
  if (model.has_own_adapter()) {
    throw InputError("{} is from a run with LoRA; `convert` merges it into a model to compare",
                     model.source().weights->string());
  }
  StoredWeights& weights = model.weights();
  std::map<std::string, ComparedTensor> tensors;
  for (const ParamSpec& spec : model.declarations().params) {
    const at::ScalarType dtype = weights.exact_dtype(spec);
    const NameRule rule = rule_of(spec, model.names());
    for (const FileTensor& part : file_tensors(spec, rule.spellings.front())) {
      const auto read = [&weights, &spec, dtype, box = part.box](const Range& rows) {
        at::Tensor values = at::empty({rows.size(), box.columns.size()}, dtype);
        weights.read(spec, {shifted(rows, box.rows.begin), box.columns}, values);
        return values;
      };
      tensors[part.name] = {part.shape,
                            dtype,
                            [read] { return read; },
                            {{0, part.box.rows.size()}, part.box.columns}};
    }
  }
  for (const CarriedTensor& carried : weights.carried()) {
    const auto& [name, dtype, shape] = carried.info;
    const int64_t columns = shape.size() > 1 ? std::max<int64_t>(1, shape.back()) : 1;
    const Shape matrix{c10::multiply_integers(shape) / columns, columns};
    const auto open = [&carried, matrix] {
      return [all = carried.read().view(matrix)](const Range& rows) {
        return all.slice(0, rows.begin, rows.end);
      };
    };
    tensors[name] = {shape, dtype, open, {{0, matrix[0]}, {0, columns}}};
  }
  return tensors;
}

/// Pairs of FP4 have no conversion, and are compared by their codes.
at::Tensor as_numbers(const at::Tensor& values) {
  const bool is_packed = values.scalar_type() == at::kFloat4_e2m1fn_x2;
  return (is_packed ? values.view(at::kByte) : values).to(at::kDouble);
}

std::optional<TensorDifference> compare_values(const ComparedTensor& one,
                                               const ComparedTensor& other) {
  const bool is_first_wider = c10::elementSize(one.dtype) > c10::elementSize(other.dtype);
  const at::ScalarType narrower = is_first_wider ? other.dtype : one.dtype;
  bool is_rounding = one.dtype != other.dtype && at::isReducedFloatingType(narrower);
  TensorDifference difference;
  const auto read_one = one.open();
  const auto read_other = other.open();
  for (const Box& chunk : row_chunks(one.matrix)) {
    const at::Tensor first = read_one(chunk.rows);
    const at::Tensor second = read_other(chunk.rows);
    if (same_bits(first, second)) continue;
    const at::Tensor x = as_numbers(first);
    const at::Tensor y = as_numbers(second);
    const at::Tensor is_same = (x == y) | (x.isnan() & y.isnan());
    difference.elements += chunk.elements() - is_same.sum().item<int64_t>();
    const at::Tensor gaps = (x - y).abs().masked_fill(is_same, 0).nan_to_num(INFINITY, INFINITY);
    difference.largest = std::max(difference.largest, gaps.max().item<double>());
    is_rounding = is_rounding && same_bits(first.to(narrower), second.to(narrower));
  }
  if (difference.elements == 0) return std::nullopt;
  difference.kind = is_rounding ? DifferenceKind::rounding : DifferenceKind::values;
  difference.detail =
      fmt::format("{} of {} elements differ, by up to {:.3g}", with_commas(difference.elements),
                  with_commas(one.matrix.elements()), difference.largest);
  if (is_rounding) difference.detail += fmt::format(": it is rounded to {}", dtype_name(narrower));
  return difference;
}

std::string_view name_of_difference(DifferenceKind kind) {
  switch (kind) {
    case DifferenceKind::only_in_first: return "only_in_first";
    case DifferenceKind::only_in_second: return "only_in_second";
    case DifferenceKind::shape: return "shape";
    case DifferenceKind::values: return "values";
    case DifferenceKind::rounding: return "rounding";
  }
  return "";
}

ModelSource source_to_compare(const Path& folder, const std::optional<Path>& config) {
  if (!std::filesystem::is_directory(folder)) {
    throw InputError("{} is not a folder; name two models or checkpoints", folder.string());
  }
  return with_config(require_model(folder), config);
}

}  // namespace

ModelDifference compare_models(const Path& first, const Path& second,
                               const std::optional<Path>& config) {
  ModelSource first_source = source_to_compare(first, config);
  ModelSource second_source = source_to_compare(second, config);
  if (first_source.config.children.empty()) first_source.config = second_source.config;
  if (second_source.config.children.empty()) second_source.config = first_source.config;
  OpenModel first_model(first_source);
  OpenModel second_model(second_source);

  ModelDifference result;
  std::vector<TensorDifference>& differences = result.differences;
  std::map<std::string, ComparedTensor> unmatched = tensors_to_compare(second_model);
  for (const auto& [name, one] : tensors_to_compare(first_model)) {
    ++result.tensors;
    const auto other = unmatched.extract(name);
    if (other.empty()) {
      differences.push_back({name, DifferenceKind::only_in_first, "only in " + first.string()});
    } else if (one.shape != other.mapped().shape) {
      differences.push_back({name, DifferenceKind::shape,
                             fmt::format("{} against {}", one.shape, other.mapped().shape)});
    } else if (std::optional<TensorDifference> difference = compare_values(one, other.mapped())) {
      difference->name = name;
      differences.push_back(std::move(*difference));
    } else if (one.dtype != other.mapped().dtype) {
      ++result.other_dtypes;
    }
  }
  result.tensors += std::ssize(unmatched);
  for (const auto& [name, other] : unmatched) {
    differences.push_back({name, DifferenceKind::only_in_second, "only in " + second.string()});
  }
  return result;
}

std::string to_text(const ModelDifference& difference) {
  std::string text;
  for (const TensorDifference& tensor : difference.differences) {
    text += fmt::format("{}: {}\n", tensor.name, tensor.detail);
  }
  if (difference.are_equal()) {
    text += fmt::format("All {} tensors are equal", with_commas(difference.tensors));
  } else {
    text += fmt::format("{} of {} tensors differ", with_commas(std::ssize(difference.differences)),
                        with_commas(difference.tensors));
  }
  if (difference.other_dtypes == 0) return text + ".\n";
  return text + fmt::format("; {} have equal values in different dtypes.\n",
                            with_commas(difference.other_dtypes));
}

Json to_json(const ModelDifference& difference) {
  Json tensors = Json::array();
  for (const TensorDifference& tensor : difference.differences) {
    tensors.push_back({{"name", tensor.name},
                       {"kind", name_of_difference(tensor.kind)},
                       {"detail", tensor.detail},
                       {"elements", tensor.elements},
                       {"largest", tensor.largest}});
  }
  return {{"equal", difference.are_equal()},
          {"tensors", difference.tensors},
          {"other_dtypes", difference.other_dtypes},
          {"differences", std::move(tensors)}};
}

}  // namespace lockstep
