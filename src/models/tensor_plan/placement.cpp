#include "models/tensor_plan/placement.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/text.h"
#include "weights/file_tensors.h"

namespace lockstep {
namespace {

/// The segments of a row split that lie in the box.
std::vector<Segment> segments_in(const Split& split, const Box& box) {
  std::vector<Segment> found;
  int64_t start = 0;
  for (const Segment& segment : split.segments) {
    if (!intersection({start, start + segment.size()}, box.rows).empty()) found.push_back(segment);
    start += segment.size();
  }
  return found;
}

std::string describe_granules(std::string_view along, const Segment& segment) {
  return fmt::format("{}, by {} {}", along, with_commas(segment.granules), segment.what);
}

std::string_view row_split_style(const ParamSpec& spec, size_t segments) {
  if (spec.name == "embedding.weight") return "embedding_rowwise";
  if (spec.name == "head.weight") return "colwise_gather_output";
  return segments > 1 ? "packed_colwise" : "colwise";
}

TensorPlacement place_tensor(const ParamSpec& spec, ParamId id, FileTensor tensor) {
  TensorPlacement placed{.name = std::move(tensor.name),
                         .shape = std::move(tensor.shape),
                         .param = id,
                         .style = "replicate",
                         .split = "whole"};
  if (spec.split.along == Split::Along::nothing) return placed;
  placed.axis = "parallel.tensor";
  if (spec.mesh == MeshKind::expert) {
    placed.axis = "parallel.expert";
    placed.style = "grouped_gemm";
    placed.split = describe_granules("the stack", spec.split.segments.front());
  } else if (spec.split.along == Split::Along::columns) {
    placed.style = "rowwise";
    placed.split = describe_granules("inputs", spec.split.segments.front());
  } else {
    const std::vector<Segment> segments = segments_in(spec.split, tensor.box);
    placed.style = row_split_style(spec, segments.size());
    placed.split = describe_granules("outputs", segments.front());
  }
  return placed;
}

}  // namespace

std::vector<TensorPlacement> placement_of(const Declarations& model, ParamId id,
                                          const std::vector<std::string>& spelling) {
  std::vector<TensorPlacement> placed;
  for (FileTensor& tensor : file_tensors(model.params[id], spelling)) {
    placed.push_back(place_tensor(model.params[id], id, std::move(tensor)));
  }
  return placed;
}

std::vector<TensorPlacement> placement_of(const Declarations& model, const NameMap& names) {
  std::vector<TensorPlacement> placed;
  for (ParamId id = 0; std::cmp_less(id, model.params.size()); ++id) {
    const NameRule rule = rule_of(model.params[id], names);
    std::ranges::move(placement_of(model, id, rule.spellings.front()), std::back_inserter(placed));
  }
  return placed;
}

std::string block_of(const ParamSpec& spec) {
  for (const std::string_view block : {".attention.", ".mlp."}) {
    const size_t start = spec.name.find(block);
    if (start != std::string::npos) return spec.name.substr(0, start + block.size() - 1);
  }
  return "";
}

}  // namespace lockstep
