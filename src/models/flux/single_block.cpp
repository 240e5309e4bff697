// The block in which text and image share their weights.

#include <ATen/ATen.h>

#include <string>
#include <utility>

#include "models/flux/units.h"
#include "ops/diffusion.h"
#include "parallel/exchange.h"

namespace lockstep::flux {
namespace {

using ops::Tensors;

/// Of `all` channels, each rank has an equal part of those in `dealt`, as x [rows, own channels].
/// Returns [channels, rows]: those of them that lie in this rank's equal part of all.
at::Tensor redeal_channels(const at::Tensor& x, const Range& dealt, int64_t all, Group& group,
                           const std::string& label) {
  const auto moved = [&](int from, int to) {
    const Range held = shifted(even_part(dealt.size(), group.size(), from), dealt.begin);
    return intersection(held, even_part(all, group.size(), to)).size();
  };
  Exchange exchange{.group = &group, .label = label};
  for (int peer = 0; peer < group.size(); ++peer) {
    exchange.sent_rows.push_back(moved(group.rank(), peer));
    exchange.received_rows.push_back(moved(peer, group.rank()));
  }
  const auto travel = [](const Exchange& way, at::Tensor rows) {
    way.start(rows).wait();
    return rows;
  };
  return ops::differentiable(
      x, [&] { return travel(exchange, x.t()); },
      [travel, back = exchange.reversed(label + " gradient")](const at::Tensor& gradient) {
        return travel(back, gradient).t();
      });
}

/// Removes the joint stream from the bundle, or else the two streams, which it joins.
at::Tensor take_joint(Flow& flow, const Pass& pass) {
  if (flow.bundle.contains(kJoint)) return flow.take(kJoint);
  const at::Tensor text = pass.gather(flow.take(kText), pass.sequence().text, "joined text");
  const at::Tensor image = pass.gather(flow.take(kImage), pass.sequence().image(), "joined image");
  return pass.share_of(at::cat({text, image}));
}

enum class Gives : uint8_t { joint, image };

class SingleBlock final : public Unit {
 public:
  SingleBlock(const Site& site, const Recomputed& recomputed, Gives gives)
      : name_(site.scope.full_name("")),
        gives_(gives),
        recomputed_(recomputed),
        modulation_(site, "norm.linear", 3),
        attention_inputs_(site.child("attention"), image_attention_modules(),
                          input_init(site.model)),
        up_(site.child("mlp.up"), widening(site, "proj_mlp", input_init(site.model))),
        output_(site.child("mlp.output"),
                narrowing(site, "proj_out", site.model.width() + site.model.mlp_width())) {}

  void forward(Flow& flow, const Pass& pass) const override {
    const at::Tensor x = take_joint(flow, pass);
    const Tensors factors = modulation_(flow.bundle.at(kCondition).to(x.scalar_type()), pass);
    const at::Tensor normed = pass.gather(ops::modulated_norm(x, factors[0], factors[1], kNormEps),
                                          pass.sequence().joint(), name_ + "input");
    const auto attention = [this, &pass](const Tensors& in) {
      const Tensors qkv = attention_inputs_(in[0], {0, pass.sequence().joint()}, pass);
      return Tensors{pass.attend(wanted(qkv[0], pass), qkv[1], qkv[2])};
    };
    const auto activation = [this, &pass](const Tensors& in) {
      const at::Tensor both = side_by_side(in[0], activate(in[1], up_, pass), pass);
      return Tensors{output_.product(both, pass)};
    };
    const auto mlp = [this, &pass, activation](const Tensors& in) {
      return run_part(recomputed_.mlp_activation, {in[0], up_.product(in[1], pass)}, activation);
    };
    const at::Tensor attended = run_part(recomputed_.attention, {normed}, attention)[0];
    const at::Tensor addend = run_part(recomputed_.mlp, {attended, wanted(normed, pass)}, mlp)[0];
    const at::Tensor branch = pass.scatter(addend, name_ + "sum");
    flow.bundle[gives_ == Gives::joint ? kJoint : kImage] =
        ops::gated_residual(wanted_share(x, pass), branch, output_.bias(pass), factors[2]);
  }

 private:
  /// The benchmark's reference has queries, keys, values and the MLP in one matrix.
  static Init input_init(const Config& model) {
    return xavier((3 * model.width()) + model.mlp_width(), model.width());
  }

  at::Tensor wanted(const at::Tensor& all_tokens, const Pass& pass) const {
    return gives_ == Gives::joint ? all_tokens : all_tokens.slice(0, pass.sequence().text);
  }

  at::Tensor wanted_share(const at::Tensor& share, const Pass& pass) const {
    if (gives_ == Gives::joint) return share;
    return pass.share_of(
        wanted(pass.gather(share, pass.sequence().joint(), name_ + "image"), pass));
  }

  /// The output matrix takes all heads and then all MLP channels, and a rank holds one run of its
  /// columns. So the ranks trade the channels that they computed for those of their run.
  at::Tensor side_by_side(const at::Tensor& attended, const at::Tensor& activated,
                          const Pass& pass) const {
    Group& group = pass.tensor_group();
    if (group.size() == 1) return at::cat({attended, activated}, 2);
    const int64_t width = attended.size(2) * group.size();
    const int64_t all = width + (activated.size(2) * group.size());
    const at::Tensor own = at::cat(
        {redeal_channels(attended.flatten(0, 1), {0, width}, all, group, name_ + "heads"),
         redeal_channels(activated.flatten(0, 1), {width, all}, all, group, name_ + "channels")});
    return own.t().unflatten(0, {attended.size(0), attended.size(1)});
  }

  std::string name_;
  Gives gives_;
  Recomputed recomputed_;
  Modulation modulation_;
  AttentionInputs attention_inputs_;
  Linear up_;
  Linear output_;
};

}  // namespace

std::unique_ptr<Unit> make_single_block(const Site& site, const Recomputed& recomputed) {
  return std::make_unique<SingleBlock>(site, recomputed, Gives::joint);
}

std::unique_ptr<Unit> make_last_block(const Site& site, const Recomputed& recomputed) {
  return std::make_unique<SingleBlock>(site, recomputed, Gives::image);
}

}  // namespace lockstep::flux
