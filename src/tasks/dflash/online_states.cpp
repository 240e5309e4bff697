#include <ATen/ATen.h>

#include <algorithm>
#include <utility>

#include "models/language_model.h"
#include "tasks/dflash/state_source.h"

namespace lockstep::dflash {
namespace {

ModelConfig without_mtp(ModelConfig config) {
  config.mtp_layer.reset();
  return config;
}

Row packed_row(const std::vector<Sample>& samples) {
  int64_t tokens = 0;
  for (const Sample& sample : samples) tokens += std::ssize(sample.ids);
  Row row = empty_row(tokens);
  for (const Sample& sample : samples) {
    std::ranges::copy(sample.ids, row.ids.begin() + row.length);
    mark_document(row, row.length, row.length + std::ssize(sample.ids));
    row.length += std::ssize(sample.ids);
    ++row.samples;
  }
  return row;
}

class OnlineReading final : public StateReading {
 public:
  OnlineReading(const LanguageModel& model, const std::vector<int64_t>& taps,
                const StateRequest& request)
      : model_(model),
        taps_(taps),
        context_(request.store, request.groups,
                 TokenBatch({packed_row(request.samples)}, 0, request.plan.mesh,
                            request.groups.rank(), ContextMethod::colossal),
                 model.config().rope, std::nullopt) {}

  // The units are the embedding, the layers, and the final norm.
  void forward(UnitId unit, int segment, Flow& flow) override {
    model_.forward(unit, segment, flow, context_);
    flow.terms.clear();
    flow.statistics.clear();
    if (flow.exchange) return;
    for (const int64_t layer : taps_) {
      if (layer == unit - 1) tapped_.push_back(tapped_state(flow.bundle.at(kHidden)));
    }
    if (unit == model_.declarations().layers + 1) last_ = flow.take(kHidden);
  }

  TargetStates take() override {
    return {at::cat(std::exchange(tapped_, {}), 1), std::move(last_)};
  }

 private:
  const LanguageModel& model_;
  const std::vector<int64_t>& taps_;
  ForwardContext context_;
  std::vector<at::Tensor> tapped_;
  at::Tensor last_;
};

class OnlineStates final : public StateSource {
 public:
  explicit OnlineStates(const DraftTarget& target)
      : model_(without_mtp(target.description.config), Recipe{}), taps_(target.tapped_layers) {}

  TargetPart target_part() const override {
    const Declarations& whole = model_.declarations();
    TargetPart part{.model = {.params = whole.params, .units = whole.units},
                    .ends = ends_of(whole)};
    part.model.units.pop_back();  // The head is applied with the draft's loss.
    for (UnitSpec& unit : part.model.units) unit.layer.reset();
    for (ParamSpec& spec : part.model.params) spec.kind = ParamKind::borrowed;
    return part;
  }

  std::unique_ptr<StateReading> read(StateRequest request) const override {
    return std::make_unique<OnlineReading>(model_, taps_, request);
  }

 private:
  LanguageModel model_;
  std::vector<int64_t> taps_;
};

}  // namespace

std::unique_ptr<StateSource> online_states(const DraftTarget& target) {
  return std::make_unique<OnlineStates>(target);
}

}  // namespace lockstep::dflash
