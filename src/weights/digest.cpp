#include "weights/digest.h"

#include <ATen/ATen.h>

#include <algorithm>

#include "base/checksum.h"
#include "weights/stored_weights.h"

namespace lockstep {

std::string digest_of(WeightReader& reader, const Declarations& model,
                      const std::vector<ParamId>& params) {
  constexpr int64_t kSamples = 4;
  RunningChecksum sum;
  for (const ParamId id : params) {
    const ParamSpec& spec = model.params[id];
    const int64_t rows = spec.is_vector() ? spec.rows() : 1;
    const at::Tensor values = at::empty({rows, spec.columns()}, at::kFloat);
    for (int64_t sample = 0; sample < kSamples; ++sample) {
      const int64_t first = (spec.rows() - rows) * sample / kSamples;
      reader.read(spec, {{first, first + rows}, {0, spec.columns()}}, values);
      sum.add(std::as_bytes(std::span(values.const_data_ptr<float>(), values.numel())));
    }
  }
  return as_hex(sum.value());
}

std::string digest_of(WeightReader& reader, const Declarations& model) {
  constexpr size_t kMostMatrices = 64;
  std::vector<ParamId> matrices;
  for (ParamId id = 0; id < std::ssize(model.params); ++id) {
    const ParamSpec& spec = model.params[id];
    if (!spec.is_vector() && spec.storage != Storage::int64) matrices.push_back(id);
  }
  std::ranges::sort(matrices, {}, [&](ParamId id) { return checksum(model.params[id].name); });
  matrices.resize(std::min(matrices.size(), kMostMatrices));
  return digest_of(reader, model, matrices);
}

std::string digest_of(const ModelSource& source, const Declarations& model, const NameMap& names) {
  if (source.kind != ModelSource::Kind::folder) return "";
  return digest_of(*open_weights(source, model, names), model);
}

}  // namespace lockstep
