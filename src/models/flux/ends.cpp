// The units before and after the blocks.

#include <ATen/ATen.h>

#include <cmath>
#include <string>

#include "models/flux/units.h"
#include "ops/diffusion.h"
#include "ops/upload.h"

namespace lockstep::flux {
namespace {

constexpr int64_t kTimeFrequencies = 128;

/// fp32 [samples, 2·frequencies]: cosines, then sines.
at::Tensor time_features(const at::Tensor& times) {
  constexpr double kLongestPeriod = 10'000;
  constexpr double kTimeScale = 1000;
  const at::Tensor exponents =
      at::arange(kTimeFrequencies, at::kFloat) * -std::log(kLongestPeriod) / kTimeFrequencies;
  const at::Tensor angles =
      (times * kTimeScale).unsqueeze(1) * ops::upload(exponents.exp(), times.device());
  return at::cat({angles.cos(), angles.sin()}, 1);
}

class ConditionMlp {
 public:
  ConditionMlp(const Site& site, const std::string& module, int64_t inputs)
      : first_(site.child("first"), spec(site, module + ".linear_1", inputs)),
        second_(site.child("second"), spec(site, module + ".linear_2", site.model.width())) {}

  at::Tensor operator()(const at::Tensor& x, const Pass& pass) const {
    return second_(at::silu(first_(x, pass)), pass).to(at::kFloat);
  }

 private:
  static LinearSpec spec(const Site& site, const std::string& module, int64_t inputs) {
    return {{"time_text_embed." + module}, inputs, site.model.width(), NormalInit{0.02}};
  }

  Linear first_;
  Linear second_;
};

class Embedding final : public Unit {
 public:
  explicit Embedding(const Site& site)
      : image_(site, spec(site, "x_embedder", site.model.patch_width)),
        text_(site.child("text"), spec(site, "context_embedder", site.model.text_width)),
        time_(site.child("time"), "timestep_embedder", 2 * kTimeFrequencies),
        pooled_(site.child("pooled"), "text_embedder", site.model.pooled_width) {}

  void forward(Flow& flow, const Pass& pass) const override {
    const at::Tensor pooled = flow.take(kPooledPrompts);
    const at::Tensor times = time_features(flow.take(kTimes)).to(pooled.scalar_type());
    flow.bundle[kCondition] = at::silu(time_(times, pass) + pooled_(pooled, pass));
    flow.bundle[kText] = text_(pass.share_of(flow.take(kPrompts)), pass);
    flow.bundle[kImage] = image_(pass.share_of(flow.take(kNoisyLatents)), pass);
  }

 private:
  static LinearSpec spec(const Site& site, const std::string& module, int64_t inputs) {
    return {{module}, inputs, site.model.width(), xavier(site.model.width(), inputs)};
  }

  Linear image_;
  Linear text_;
  ConditionMlp time_;
  ConditionMlp pooled_;
};

class Head final : public Unit {
 public:
  explicit Head(const Site& site)
      : modulation_(site, "norm_out.linear", 2),
        output_(site, {{"proj_out"}, site.model.width(), site.model.patch_width, ConstantInit{}}) {}

  void forward(Flow& flow, const Pass& pass) const override {
    flow.bundle.erase(kText);  // Left over in a model without single blocks.
    const at::Tensor image = flow.take(kImage).narrow(0, 0, pass.own_image_tokens().size());
    const ops::Tensors factors = modulation_(flow.take(kCondition).to(image.scalar_type()), pass);
    // Here alone, diffusers has the scale before the shift.
    flow.bundle[kVelocities] =
        output_(ops::modulated_norm(image, factors[1], factors[0], kNormEps), pass);
  }

 private:
  Modulation modulation_;
  Linear output_;
};

}  // namespace

std::unique_ptr<Unit> make_embedding(const Site& site) { return std::make_unique<Embedding>(site); }
std::unique_ptr<Unit> make_head(const Site& site) { return std::make_unique<Head>(site); }

}  // namespace lockstep::flux
