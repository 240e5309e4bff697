#include "weights/megatron/tensors.h"

#include <fmt/format.h>

#include "weights/file_tensors.h"

namespace lockstep {
namespace {

/// The rows of each named tensor, within one matrix of the stack.
std::vector<Range> named_parts(const ParamSpec& spec, size_t names) {
  if (names > 1 && names == spec.parts.size()) return spec.part_rows();
  std::vector<Range> parts;
  parts.reserve(names);
  for (size_t part = 0; part < names; ++part) {
    parts.push_back(even_part(spec.rows() / spec.stack(), names, part));
  }
  return parts;
}

/// Our rows, in the order in which the tensor has them.
std::vector<Range> rows_in_their_order(const MegatronTensor& tensor) {
  if (tensor.cut != MegatronCut::head_groups) return {tensor.rows};
  const int64_t groups = tensor.kv_heads;
  const std::vector<Range> parts = tensor.spec->part_rows();
  std::vector<Range> order;
  for (int64_t group = 0; group < groups; ++group) {
    for (const Range& part : parts) {
      order.push_back(shifted(even_part(part.size(), groups, group), part.begin));
    }
  }
  return order;
}

int64_t halves_of(const MegatronTensor& tensor) {
  return tensor.cut == MegatronCut::gate_and_up ? 2 : 1;
}

}  // namespace

size_t MegatronTensor::cut_axis() const {
  if (cut == MegatronCut::columns) return shape.size() - 1;
  return shape.size() == 3 ? 1 : 0;
}

std::string MegatronTensor::numbered(int64_t number) const {
  return with_expert_number(name, number);
}

MegatronRule megatron_rule_of(const ParamSpec& spec, const NameMap& names) {
  const auto found = names.find(spec.name);
  if (found != names.end() && !found->second.megatron.spellings.empty()) {
    return found->second.megatron;
  }
  return {.spellings = {{.names = {spec.name}}}, .prefix = std::string(kUnnamedPrefix)};
}

std::string key_prefix(const MegatronRule& rule, std::optional<int64_t> layer) {
  return layer ? fmt::format("{}{}.", rule.prefix, *layer) : rule.prefix;
}

std::vector<MegatronTensor> megatron_tensors(const ParamSpec& spec, const MegatronRule& rule,
                                             const std::vector<std::string>& names) {
  const bool is_numbered = has_expert_mark(names.front());
  if (names.size() == 1 && !is_numbered) {
    // A stack of anything but experts is one tall matrix to Megatron.
    const bool is_flattened = spec.shape.size() == 3 && spec.mesh != MeshKind::expert;
    return {{.spec = &spec,
             .name = names.front(),
             .cut = rule.cut,
             .kv_heads = rule.kv_heads,
             .shape = is_flattened ? Shape{spec.rows(), spec.columns()} : spec.shape,
             .rows = spec.whole().rows}};
  }
  const std::vector<Range> parts = named_parts(spec, names.size());
  std::vector<MegatronTensor> tensors;
  for (int64_t expert = 0; expert < spec.stack(); ++expert) {
    for (size_t part = 0; part < parts.size(); ++part) {
      Shape shape{parts[part].size()};
      if (!spec.is_vector()) shape.push_back(spec.columns());
      tensors.push_back({.spec = &spec,
                         .name = names[part],
                         .cut = rule.cut,
                         .expert = is_numbered ? std::optional(expert) : std::nullopt,
                         .shape = std::move(shape),
                         .rows = shifted(parts[part], expert * (spec.rows() / spec.stack()))});
    }
  }
  return tensors;
}

bool can_cut(const MegatronTensor& tensor, int64_t degree) {
  return tensor.shape[tensor.cut_axis()] % (halves_of(tensor) * degree) == 0;
}

Shape shard_shape(const MegatronTensor& tensor, int64_t degree) {
  Shape shape = tensor.shape;
  shape[tensor.cut_axis()] /= degree;
  return shape;
}

std::vector<Box> shard_boxes(const MegatronTensor& tensor, int64_t degree, int64_t rank) {
  const int64_t height = tensor.matrix_rows() / halves_of(tensor);
  std::vector<Box> boxes;
  for (int64_t top = 0; top < tensor.stack() * tensor.matrix_rows(); top += height) {
    if (tensor.cut == MegatronCut::columns) {
      boxes.push_back({{top, top + height}, even_part(tensor.columns(), degree, rank)});
    } else {
      boxes.push_back({shifted(even_part(height, degree, rank), top), {0, tensor.columns()}});
    }
  }
  return boxes;
}

std::vector<RowRun> row_runs(const MegatronTensor& tensor, const std::vector<Box>& boxes) {
  const std::vector<Range> order = rows_in_their_order(tensor);
  std::vector<RowRun> runs;
  int64_t rows_above = 0;
  for (const Box& box : boxes) {
    int64_t their_row = 0;
    for (const Range& ours : order) {
      const Range shared = intersection(Range{their_row, their_row + ours.size()}, box.rows);
      if (!shared.empty()) {
        runs.push_back({.first_row = rows_above + shared.begin - box.rows.begin,
                        .box = {shifted(shared, ours.begin - their_row), box.columns}});
      }
      their_row += ours.size();
    }
    rows_above += box.rows.size();
  }
  return runs;
}

}  // namespace lockstep
