#include "tasks/dflash/network.h"

#include <ATen/ATen.h>
#include <c10/core/GradMode.h>

#include <utility>

#include "base/error.h"
#include "models/blocks/block.h"
#include "ops/linear.h"
#include "ops/norm.h"
#include "ops/upload.h"
#include "tasks/dflash/objective.h"

namespace lockstep::dflash {
namespace {

/// The bundle's fused states of the target. kHidden holds the blocks.
constexpr const char* kContext = "context";

}  // namespace

class Network::Bound final : public MicroBatch {
 public:
  Bound(const Network& network, Blocks blocks, std::vector<Sample> upcoming, const Plan& plan,
        const ParamStore& store, const Groups& groups, std::optional<double> scale)
      : network_(network),
        draft_(network.draft_),
        blocks_(std::move(blocks)),
        weights_([&store](ParamId id) -> const ops::Weight& { return store.weight(id); }),
        device_(groups.device()),
        scale_(scale),
        reading_(
            network.source_.read({blocks_.samples(), std::move(upcoming), plan, store, groups})),
        context_rotation_(draft_.rotation_at(blocks_.positions(), device_)),
        sight_(draft_.sight_of(blocks_.contexts(), draft_.config().block_size, device_)) {}

  void forward(UnitId unit, int segment, Flow& flow) const override {
    const UnitId fusion_unit = network_.embedding_unit_ + 1;
    const int64_t layer = unit - fusion_unit - 1;
    if (unit < network_.embedding_unit_) return reading_->forward(unit, segment, flow);
    if (unit == network_.embedding_unit_) return embed(flow);
    if (unit == fusion_unit) return fuse(flow);
    if (layer < draft_.config().layers) return apply_layer(layer, flow);
    if (layer == draft_.config().layers) return normalise(flow);
    score(flow);
  }

  Bundle empty_input(UnitId /*unit*/) const override {
    throw Error("a draft has only one pipeline stage");
  }

 private:
  void embed(Flow& flow) const {
    const at::Tensor ids = ops::upload(at::tensor(blocks_.inputs(), at::kLong), device_);
    flow.bundle[kHidden] = ops::embedding(ids, weights_(network_.part_.ends.embedding), 0);
  }

  void fuse(Flow& flow) const {
    states_ = reading_->take();
    flow.bundle[kContext] = draft_.fuse(std::exchange(states_.tapped, {}), weights_);
  }

  void apply_layer(int64_t layer, Flow& flow) const {
    const KeysAndValues context =
        draft_.keys_and_values(layer, flow.bundle.at(kContext), context_rotation_, weights_);
    flow.bundle[kHidden] = draft_.apply_layer(layer, flow.take(kHidden), context, sight_, weights_);
    if (layer + 1 == draft_.config().layers) flow.bundle.erase(kContext);
  }

  void normalise(Flow& flow) const {
    flow.bundle[kHidden] = draft_.normalise(flow.take(kHidden), weights_);
  }

  at::Tensor teacher() const {
    if (!network_.recipe_.draft.distill) return {};
    if (states_.final_state == FinalState::after_norm) return states_.last;
    const c10::NoGradGuard no_grad;
    const ModelConfig& target = network_.target_;
    const auto norm = target.norms_add_one ? ops::rms_norm_about_one : ops::rms_norm;
    return norm(states_.last, weights_(network_.part_.ends.final_norm), target.norm_eps,
                ops::Backend::tuned);
  }

  void score(Flow& flow) const {
    const Recipe& recipe = network_.recipe_;
    const at::Tensor hidden = flow.take(kHidden);
    const ops::TokenLosses losses = ops::token_losses(
        hidden.detach(), weights_(network_.part_.ends.head).value, blocks_.scored(),
        {.teacher = teacher(),
         .gradients = scale_ ? ops::Gradients::made : ops::Gradients::skipped,
         .least_chunks = recipe.train.loss_chunks.value_or(1)});
    add_loss(flow, hidden, losses, blocks_.scored(), recipe.draft, scale_);
  }

  const Network& network_;
  const DraftModel& draft_;
  Blocks blocks_;
  WeightLookup weights_;
  at::Device device_;
  std::optional<double> scale_;
  std::unique_ptr<StateReading> reading_;
  ops::Rotation context_rotation_;
  BlockSight sight_;
  /// They stay out of the bundle, where they would be given gradients.
  mutable TargetStates states_;
};

Network::Network(const Recipe& recipe, const DraftConfig& draft, const ModelConfig& target,
                 const StateSource& source)
    : recipe_(recipe),
      target_(target),
      source_(source),
      part_(source.target_part()),
      embedding_unit_(add_embedding_unit()),
      draft_(draft, part_.model) {
  const Scope head(part_.model, {.name = "draft.head", .timing = Timing::with_backward});
  head.share(part_.ends.head);
  head.share(part_.ends.final_norm);
}

UnitId Network::add_embedding_unit() {
  Scope(part_.model, {.name = "draft.embedding"}).share(part_.ends.embedding);
  return static_cast<UnitId>(part_.model.units.size() - 1);
}

std::unique_ptr<MicroBatch> Network::bind(Blocks blocks, std::vector<Sample> upcoming,
                                          const Plan& plan, const ParamStore& store,
                                          const Groups& groups, std::optional<double> scale) const {
  blocks.fill_if_empty();
  return std::make_unique<Bound>(*this, std::move(blocks), std::move(upcoming), plan, store, groups,
                                 scale);
}

}  // namespace lockstep::dflash
