// Flux's two kinds of block. Tensor ranks split the heads, the MLP's channels and the modulation.

#include <ATen/ATen.h>

#include <string>
#include <utility>

#include "models/flux/units.h"
#include "ops/diffusion.h"
#include "parallel/exchange.h"

namespace lockstep::flux {
namespace {

using ops::Tensors;

Tensors run_part(bool is_recomputed, const Tensors& inputs, ops::TensorFunction part) {
  return is_recomputed ? ops::recomputed(inputs, std::move(part)) : part(inputs);
}

/// The activation of `up`, given its product.
at::Tensor activate(const at::Tensor& product, const Linear& up, const Pass& pass) {
  return ops::biased_gelu(product.flatten(0, 1), up.bias(pass)).view_as(product);
}

LinearSpec widening(const Site& site, const std::string& module, const Init& init) {
  return {{module}, site.model.width(), site.model.mlp_width(), init, Split::Along::rows};
}

LinearSpec narrowing(const Site& site, const std::string& module, int64_t inputs) {
  const int64_t width = site.model.width();
  return {{module}, inputs, width, xavier(width, inputs), Split::Along::columns};
}

/// One stream's modules in diffusers.
struct StreamModules {
  std::string modulation;
  AttentionInputs::Modules attention_inputs;
  std::string attention_output;
  std::string mlp;
};

StreamModules text_modules() {
  return {"norm1_context.linear",
          {{"attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"},
           "attn.norm_added_q",
           "attn.norm_added_k"},
          "attn.to_add_out",
          "ff_context"};
}

StreamModules image_modules() {
  return {"norm1.linear",
          {{"attn.to_q", "attn.to_k", "attn.to_v"}, "attn.norm_q", "attn.norm_k"},
          "attn.to_out.0",
          "ff"};
}

/// The half of a double block that belongs to the text, or to the image.
class Stream {
 public:
  /// The places in what `modulate` returns.
  enum Factor : uint8_t { shift, scale, gate, mlp_shift, mlp_scale, mlp_gate, factor_count };

  Stream(const Site& site, const StreamModules& modules, const Recomputed& recomputed)
      : name_(site.scope.full_name("")),
        recomputed_(recomputed),
        modulation_(site, modules.modulation, factor_count),
        attention_inputs_(site.child("attention"), modules.attention_inputs,
                          xavier(3 * site.model.width(), site.model.width())),
        attention_output_(site.child("attention.output"),
                          narrowing(site, modules.attention_output, site.model.width())),
        up_(site.child("mlp.up"), widening(site, modules.mlp + ".net.0.proj",
                                           xavier(site.model.mlp_width(), site.model.width()))),
        down_(site.child("mlp.down"),
              narrowing(site, modules.mlp + ".net.2", site.model.mlp_width())) {}

  Tensors modulate(const at::Tensor& condition, const Pass& pass) const {
    return modulation_(condition, pass);
  }

  Tensors attention_inputs(const at::Tensor& normed, int64_t tokens, const Pass& pass) const {
    return attention_inputs_(pass.gather(normed, tokens, name_ + "attention.input"), pass);
  }

  at::Tensor attention_branch(const at::Tensor& attended, const Pass& pass) const {
    return pass.scatter(attention_output_.product(attended, pass), name_ + "attention.sum");
  }

  /// Adds the attention's branch to x, and then the MLP's.
  at::Tensor finish(const at::Tensor& x, const at::Tensor& branch, const Tensors& factors,
                    int64_t tokens, const Pass& pass) const {
    const at::Tensor attended =
        ops::gated_residual(x, branch, attention_output_.bias(pass), factors[gate]);
    const auto part = [this, tokens, &pass](const Tensors& in) {
      return Tensors{mlp(ops::modulated_norm(in[0], in[1], in[2], kNormEps), tokens, pass)};
    };
    const Tensors mlp_branch =
        run_part(recomputed_.mlp, {attended, factors[mlp_shift], factors[mlp_scale]}, part);
    return ops::gated_residual(attended, mlp_branch[0], down_.bias(pass), factors[mlp_gate]);
  }

 private:
  at::Tensor mlp(const at::Tensor& normed, int64_t tokens, const Pass& pass) const {
    const at::Tensor wide = up_.product(pass.gather(normed, tokens, name_ + "mlp.input"), pass);
    const auto rest = [this, &pass](const Tensors& in) {
      return Tensors{down_.product(activate(in[0], up_, pass), pass)};
    };
    return pass.scatter(run_part(recomputed_.mlp_activation, {wide}, rest)[0], name_ + "mlp.sum");
  }

  std::string name_;
  Recomputed recomputed_;
  Modulation modulation_;
  AttentionInputs attention_inputs_;
  Linear attention_output_;
  Linear up_;
  Linear down_;
};

class DoubleBlock final : public Unit {
 public:
  DoubleBlock(const Site& site, const Recomputed& recomputed)
      : recomputed_(recomputed),
        text_(site.child("text"), text_modules(), recomputed),
        image_(site.child("image"), image_modules(), recomputed) {}

  void forward(Flow& flow, const Pass& pass) const override {
    const at::Tensor text = flow.take(kText);
    const at::Tensor image = flow.take(kImage);
    const at::Tensor condition = flow.bundle.at(kCondition).to(text.scalar_type());
    const Tensors of_text = text_.modulate(condition, pass);
    const Tensors of_image = image_.modulate(condition, pass);
    const auto part = [this, &pass](const Tensors& in) {
      const at::Tensor normed_text = ops::modulated_norm(in[0], in[1], in[2], kNormEps);
      return attend(normed_text, ops::modulated_norm(in[3], in[4], in[5], kNormEps), pass);
    };
    const Tensors branches = run_part(recomputed_.attention,
                                      {text, of_text[Stream::shift], of_text[Stream::scale], image,
                                       of_image[Stream::shift], of_image[Stream::scale]},
                                      part);
    flow.bundle[kText] = text_.finish(text, branches[0], of_text, pass.sequence().text, pass);
    flow.bundle[kImage] =
        image_.finish(image, branches[1], of_image, pass.sequence().image(), pass);
  }

 private:
  Tensors attend(const at::Tensor& text, const at::Tensor& image, const Pass& pass) const {
    const Sequence& sequence = pass.sequence();
    const Tensors of_text = text_.attention_inputs(text, sequence.text, pass);
    const Tensors of_image = image_.attention_inputs(image, sequence.image(), pass);
    const auto joined = [&](size_t index) { return at::cat({of_text[index], of_image[index]}); };
    const Tensors attended = pass.attend(joined(0), joined(1), joined(2))
                                 .split_with_sizes({sequence.text, sequence.image()});
    return {text_.attention_branch(attended[0], pass), image_.attention_branch(attended[1], pass)};
  }

  Recomputed recomputed_;
  Stream text_;
  Stream image_;
};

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

class SingleBlock final : public Unit {
 public:
  SingleBlock(const Site& site, const Recomputed& recomputed)
      : name_(site.scope.full_name("")),
        recomputed_(recomputed),
        modulation_(site, "norm.linear", 3),
        attention_inputs_(site.child("attention"), image_modules().attention_inputs,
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
      const Tensors qkv = attention_inputs_(in[0], pass);
      return Tensors{pass.attend(qkv[0], qkv[1], qkv[2])};
    };
    const auto activation = [this, &pass](const Tensors& in) {
      const at::Tensor both = side_by_side(in[0], activate(in[1], up_, pass), pass);
      return Tensors{output_.product(both, pass)};
    };
    const auto mlp = [this, &pass, activation](const Tensors& in) {
      return run_part(recomputed_.mlp_activation, {in[0], up_.product(in[1], pass)}, activation);
    };
    const at::Tensor attended = run_part(recomputed_.attention, {normed}, attention)[0];
    const at::Tensor addend = run_part(recomputed_.mlp, {attended, normed}, mlp)[0];
    flow.bundle[kJoint] =
        ops::gated_residual(x, pass.scatter(addend, name_ + "sum"), output_.bias(pass), factors[2]);
  }

 private:
  /// The benchmark's reference has queries, keys, values and the MLP in one matrix.
  static Init input_init(const Config& model) {
    return xavier((3 * model.width()) + model.mlp_width(), model.width());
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
  Recomputed recomputed_;
  Modulation modulation_;
  AttentionInputs attention_inputs_;
  Linear up_;
  Linear output_;
};

}  // namespace

std::unique_ptr<Unit> make_double_block(const Site& site, const Recomputed& recomputed) {
  return std::make_unique<DoubleBlock>(site, recomputed);
}

std::unique_ptr<Unit> make_single_block(const Site& site, const Recomputed& recomputed) {
  return std::make_unique<SingleBlock>(site, recomputed);
}

}  // namespace lockstep::flux
