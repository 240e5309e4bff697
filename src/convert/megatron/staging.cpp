#include "convert/megatron/staging.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "plan/degrees.h"

namespace lockstep {
namespace {

const MegatronSpelling& written_spelling(const MegatronRule& rule, const MegatronTarget& target) {
  for (const MegatronSpelling& spelling : rule.spellings) {
    if (spelling.format.value_or(target.format) == target.format &&
        spelling.layers.value_or(target.layers) == target.layers) {
      return spelling;
    }
  }
  throw Error("'{}' has no name in this format", rule.spellings.front().names.front());
}

bool is_cut(MegatronCut cut, MegatronLayers layers) {
  if (cut == MegatronCut::local_rows) return layers == MegatronLayers::local;
  return cut != MegatronCut::whole;
}

/// Megatron cuts evenly, and never through a query head.
bool can_cut_at(const StagedTensor& staged, int64_t degree) {
  const MegatronTensor& tensor = staged.tensor;
  if (tensor.cut == MegatronCut::vocabulary) return true;
  const auto can_split = [&](const Segment& segment) { return segment.can_split(degree); };
  return can_cut(tensor, degree) && (tensor.spec->mesh == MeshKind::expert ||
                                     std::ranges::all_of(tensor.spec->split.segments, can_split));
}

void check_tensor_degree(const std::vector<std::vector<StagedTensor>>& stages, int64_t degree,
                         std::vector<std::string>& faults) {
  constexpr int64_t kLargestSuggestion = 128;
  const auto first_obstacle = [&](int64_t candidate) -> const StagedTensor* {
    for (const std::vector<StagedTensor>& stage : stages) {
      for (const StagedTensor& staged : stage) {
        if (staged.degree > 1 && !can_cut_at(staged, candidate)) return &staged;
      }
    }
    return nullptr;
  };
  const StagedTensor* obstacle = first_obstacle(degree);
  if (obstacle == nullptr) return;
  std::vector<int64_t> possible;
  for (int64_t candidate = 1; candidate <= kLargestSuggestion; ++candidate) {
    if (first_obstacle(candidate) == nullptr) possible.push_back(candidate);
  }
  faults.push_back(fmt::format(
      "--tp {} does not divide the heads or channels of {} {}; use one of {}", degree,
      obstacle->tensor.spec->name, obstacle->tensor.spec->shape, fmt::join(possible, ", ")));
}

void check_expert_degree(const Declarations& model, int64_t degree,
                         std::vector<std::string>& faults) {
  const auto experts = std::ranges::find(model.params, MeshKind::expert, &ParamSpec::mesh);
  if (experts == model.params.end()) {
    if (degree > 1) faults.push_back(fmt::format("--ep {} needs experts; there are none", degree));
  } else if (experts->stack() % degree != 0) {
    faults.push_back(fmt::format("--ep {} does not divide the {} experts; use one of {}", degree,
                                 experts->stack(), fmt::join(divisors(experts->stack()), ", ")));
  }
}

void throw_if_faults(const std::vector<std::string>& faults) {
  if (!faults.empty()) throw Error("{}", fmt::join(faults, "\n"));
}

}  // namespace

Staging::Staging(const Declarations& model, const ModelFiles& files, const MegatronTarget& target)
    : target_(target), layers_(model.layers) {
  const auto [tensor, pipeline, chunks, expert] = target.layout;
  std::vector<std::string> faults;
  check_expert_degree(model, expert, faults);
  if (chunks > 1 && pipeline == 1) {
    faults.push_back(fmt::format("--chunks {} needs a pipeline; give --pp as well", chunks));
  }
  if (int64_t{pipeline} * chunks > layers_) {
    faults.push_back(fmt::format("--pp {} with --chunks {} makes more stages than the {} layers",
                                 pipeline, chunks, layers_));
    throw_if_faults(faults);
  }
  stages_.resize(pipeline);
  for (const ParamSpec& spec : model.params) {
    stage_param(spec, megatron_rule_of(spec, files.names), files.dtype(spec));
  }
  check_tensor_degree(stages_, tensor, faults);
  throw_if_faults(faults);
}

void Staging::stage_param(const ParamSpec& spec, const MegatronRule& rule, at::ScalarType dtype) {
  const int stages = layout().pipeline;
  int place = rule.is_on_last_stage ? (stages * layout().chunks) - 1 : 0;
  while (rule.layer && layers_of(place % stages, place / stages).end <= *rule.layer) ++place;

  const std::vector<std::string>& names = written_spelling(rule, target_).names;
  for (MegatronTensor& tensor : megatron_tensors(spec, rule, names)) {
    if (rule.cut == MegatronCut::vocabulary) {
      tensor.shape.front() = padded_vocabulary(spec.rows(), layout());
    }
    StagedTensor staged{.tensor = std::move(tensor),
                        .dtype = dtype,
                        .degree = is_cut(rule.cut, target_.layers) ? layout().tensor : 1,
                        .prefix = rule.prefix,
                        .layer = rule.layer,
                        .chunk = place / stages};
    stages_[place % stages].push_back(staged);
    if (!rule.last_stage_copy || stages == 1) continue;
    staged.tensor.name = *rule.last_stage_copy;
    staged.chunk = layout().chunks - 1;
    staged.is_copy = true;
    stages_.back().push_back(std::move(staged));
  }
}

std::vector<MegatronRank> Staging::ranks() const {
  std::vector<MegatronRank> all;
  for (int pipeline = 0; pipeline < layout().pipeline; ++pipeline) {
    for (int expert = 0; expert < layout().expert; ++expert) {
      for (int tensor = 0; tensor < layout().tensor; ++tensor) {
        all.push_back({tensor, pipeline, expert});
      }
    }
  }
  return all;
}

Range Staging::layers_of(int stage, int chunk) const {
  const int64_t stages = layout().pipeline;
  return even_part(layers_, stages * layout().chunks, (chunk * stages) + stage);
}

int Staging::expert_rank(const ParamSpec& spec, int64_t expert) const {
  return static_cast<int>(expert / (spec.stack() / layout().expert));
}

Json Staging::describe() const {
  Json description = to_json(layout());
  for (int chunk = 0; chunk < layout().chunks; ++chunk) {
    for (int stage = 0; stage < layout().pipeline; ++stage) {
      description["layers_by_stage"].push_back(layers_of(stage, chunk).size());
    }
  }
  description["transformer_impl"] =
      target_.layers == MegatronLayers::local ? "local" : "transformer_engine";
  return description;
}

int64_t padded_vocabulary(int64_t tokens, const MegatronLayout& layout) {
  const int64_t multiple = kVocabularyMultiple * layout.tensor;
  return round_up(tokens, multiple);
}

void write_boxes(const StagedTensor& staged, const std::vector<Box>& boxes, WeightReader& reader,
                 TorchArchiveWriter& archive) {
  archive.begin_storage();
  int64_t padding = 0;
  for (const Box& box : boxes) padding += box.rows.size();
  for (const RowRun& run : row_runs(staged.tensor, boxes)) {
    padding -= run.box.rows.size();
    for (const Box& chunk : row_chunks(run.box)) {
      const at::Tensor values = at::empty({chunk.rows.size(), chunk.columns.size()}, staged.dtype);
      reader.read(*staged.tensor.spec, chunk, values);
      archive.append(values);
    }
  }
  for (const Box& chunk : row_chunks({{0, padding}, boxes.front().columns})) {
    archive.append(at::zeros({chunk.elements()}, staged.dtype));
  }
}

}  // namespace lockstep
