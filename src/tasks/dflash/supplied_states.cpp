#include <ATen/ATen.h>

#include <utility>

#include "base/error.h"
#include "models/language_model.h"
#include "ops/upload.h"
#include "tasks/dflash/state_source.h"

namespace lockstep::dflash {
namespace {

class SuppliedReading final : public StateReading {
 public:
  SuppliedReading(const StateSupplier& supplier, int64_t taps, int64_t width, StateRequest request)
      : supplier_(supplier), taps_(taps), width_(width), request_(std::move(request)) {}

  TargetStates take() override {
    int64_t tokens = 0;
    for (const Sample& sample : request_.samples) tokens += std::ssize(sample.ids);
    const auto options =
        at::TensorOptions(request_.groups.device()).dtype(dtype_of(request_.plan.precision));
    TargetStates states{at::empty({tokens, taps_ * width_}, options),
                        at::empty({tokens, width_}, options)};

    int64_t first = 0;
    for (const Sample& sample : request_.samples) {
      const int64_t length = std::ssize(sample.ids);
      const HiddenStates own = sample.is_made_up ? zeros(length) : supplier_.fetch(sample);
      if (first > 0 && own.final_state != states.final_state) {
        throw Error(
            "one batch has last states from before and from after the target's final norm; "
            "make all states with the same program");
      }
      states.final_state = own.final_state;
      ops::upload_into(states.tapped.narrow(0, first, length).view({length, taps_, width_}),
                       own.planes.narrow(1, 0, taps_));
      ops::upload_into(states.last.narrow(0, first, length), own.planes.select(1, taps_));
      first += length;
    }
    for (const Sample& sample : request_.upcoming) supplier_.expect(sample);
    return states;
  }

 private:
  HiddenStates zeros(int64_t length) const {
    return {at::zeros({1}).expand({length, taps_ + 1, width_})};
  }

  const StateSupplier& supplier_;
  int64_t taps_;
  int64_t width_;
  StateRequest request_;
};

class SuppliedStates final : public StateSource {
 public:
  SuppliedStates(const DraftTarget& target, const StateSupplier& supplier)
      : target_(target), supplier_(supplier) {}

  TargetPart target_part() const override {
    const Declarations whole = LanguageModel(target_.description.config, Recipe{}).declarations();
    const TargetEnds ends = ends_of(whole);
    TargetPart part;
    const auto borrow = [&](ParamId id) {
      part.model.params.push_back(whole.params[id]);
      part.model.params.back().kind = ParamKind::borrowed;
      return static_cast<ParamId>(part.model.params.size() - 1);
    };
    part.ends.embedding = borrow(ends.embedding);
    part.ends.final_norm = borrow(ends.final_norm);
    part.ends.head = ends.head == ends.embedding ? part.ends.embedding : borrow(ends.head);
    return part;
  }

  std::unique_ptr<StateReading> read(StateRequest request) const override {
    return std::make_unique<SuppliedReading>(supplier_, std::ssize(target_.tapped_layers),
                                             target_.description.config.width, std::move(request));
  }

 private:
  const DraftTarget& target_;
  const StateSupplier& supplier_;
};

}  // namespace

std::unique_ptr<StateSource> supplied_states(const DraftTarget& target,
                                             const StateSupplier& supplier) {
  return std::make_unique<SuppliedStates>(target, supplier);
}

}  // namespace lockstep::dflash
