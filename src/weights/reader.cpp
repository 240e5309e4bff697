#include "weights/reader.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace lockstep {

void fill(const Plan& plan, const ParamStore& store, WeightReader& reader) {
  for (const Shard& shard : store.shards()) {
    for (const HeldBox& held : shard.holding.boxes) {
      reader.read(plan.param(shard.id), held.box, rows_of(shard.value, held));
    }
  }
}

at::ScalarType master_dtype(const ParamSpec& spec) { return dtype_of(spec, Precision::fp32); }

std::vector<Box> row_chunks(const Box& box) {
  constexpr int64_t kChunkElements = int64_t{1} << 21;
  if (box.elements() == 0) return {};
  const int64_t rows = std::max<int64_t>(1, kChunkElements / box.columns.size());
  std::vector<Box> chunks;
  for (int64_t first = box.rows.begin; first < box.rows.end; first += rows) {
    chunks.push_back({{first, std::min(first + rows, box.rows.end)}, box.columns});
  }
  return chunks;
}

at::Tensor part_of(const at::Tensor& matrix, const Box& whole, const Box& part) {
  return matrix.narrow(0, part.rows.begin - whole.rows.begin, part.rows.size())
      .narrow(1, part.columns.begin - whole.columns.begin, part.columns.size());
}

bool same_bits(const at::Tensor& one, const at::Tensor& other) {
  return one.scalar_type() == other.scalar_type() && one.sizes() == other.sizes() &&
         std::memcmp(one.const_data_ptr(), other.const_data_ptr(), one.nbytes()) == 0;
}

void copy_overlap(const SafetensorsFile& file, const std::string& tensor, const Box& stored,
                  const Box& wanted, const at::Tensor& into) {
  const at::Tensor elements = file.view(tensor);
  if (elements.numel() != stored.elements()) {
    throw InputError("tensor '{}' of {} has {} elements instead of {}", tensor,
                     file.path().string(), elements.numel(), stored.elements());
  }
  const at::Tensor matrix = elements.view({stored.rows.size(), stored.columns.size()});
  // Chunks count whole stored rows, because reading a few columns maps the pages around them.
  for (const Box& chunk : row_chunks({intersection(stored.rows, wanted.rows), stored.columns})) {
    const Box overlap = intersection(chunk, wanted);
    part_of(into, wanted, overlap).copy_(part_of(matrix, stored, overlap));
    file.release_pages();
  }
}

}  // namespace lockstep
