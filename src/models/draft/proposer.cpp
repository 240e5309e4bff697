#include "models/draft/proposer.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <numeric>

#include "weights/stored_weights.h"

namespace lockstep {
namespace {

void append_rows(at::Tensor& room, int64_t used, const at::Tensor& rows) {
  const int64_t needed = used + rows.size(0);
  if (room.size(0) < needed) {
    const at::Tensor larger = at::empty({2 * needed, room.size(1), room.size(2)}, room.options());
    larger.narrow(0, 0, used).copy_(room.narrow(0, 0, used));
    room = larger;
  }
  room.narrow(0, used, rows.size(0)).copy_(rows);
}

}  // namespace

DraftProposer::DraftProposer(const Path& folder, const ModelConfig& target, at::Device device,
                             at::ScalarType dtype)
    : DraftProposer(locate_draft(folder, target), device, dtype) {}

DraftProposer::DraftProposer(const StoredDraft& stored, at::Device device, at::ScalarType dtype)
    : model_(stored.config, declarations_), options_(at::TensorOptions(device).dtype(dtype)) {
  const std::unique_ptr<StoredWeights> files =
      open_weights(stored.source, declarations_, model_.names());
  for (const ParamSpec& spec : declarations_.params) {
    const at::Tensor value =
        at::empty(spec.shape, options_.dtype(spec.is_vector() ? at::kFloat : dtype));
    files->read(spec, spec.whole(), value.view({spec.rows(), spec.columns()}));
    weights_.push_back({.value = value});
  }
  const at::Tensor none =
      at::empty({0, stored.config.kv_heads, stored.config.head_width}, options_);
  contexts_.assign(stored.config.layers, {none, none});
}

std::vector<int64_t> DraftProposer::capture_layers() const {
  return capture_layers_of(model_.config().tapped_layers, model_.config().target_layers);
}

WeightLookup DraftProposer::lookup() const {
  return [this](ParamId id) -> const ops::Weight& { return weights_[id]; };
}

void DraftProposer::extend(const at::Tensor& tapped) {
  const c10::NoGradGuard no_grad;
  std::vector<int64_t> positions(tapped.size(0));
  std::iota(positions.begin(), positions.end(), length_);
  const ops::Rotation rotation = model_.rotation_at(positions, options_.device());
  const at::Tensor context = model_.fuse(tapped.to(options_).contiguous(), lookup());
  for (int64_t layer = 0; layer < std::ssize(contexts_); ++layer) {
    const KeysAndValues added = model_.keys_and_values(layer, context, rotation, lookup());
    append_rows(contexts_[layer].k, length_, added.k);
    append_rows(contexts_[layer].v, length_, added.v);
  }
  length_ += tapped.size(0);
}

at::Tensor DraftProposer::propose(const at::Tensor& block) const {
  const c10::NoGradGuard no_grad;
  const BlockSight sight = model_.sight_of({{0, length_}}, block.size(0), options_.device());
  at::Tensor x = block.to(options_);
  for (int64_t layer = 0; layer < std::ssize(contexts_); ++layer) {
    const auto& [k, v] = contexts_[layer];
    x = model_.apply_layer(layer, x, {k.narrow(0, 0, length_), v.narrow(0, 0, length_)}, sight,
                           lookup());
  }
  return model_.normalise(x, lookup());
}

}  // namespace lockstep
