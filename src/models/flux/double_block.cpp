// The block in which text and image have their own weights, and meet only in attention.

#include <ATen/ATen.h>

#include <string>
#include <utility>

#include "models/flux/units.h"
#include "ops/diffusion.h"

namespace lockstep::flux {
namespace {

using ops::Tensors;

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
  return {"norm1.linear", image_attention_modules(), "attn.to_out.0", "ff"};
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

  Tensors attention_inputs(const at::Tensor& normed, const Range& tokens, const Pass& pass) const {
    const at::Tensor all = pass.gather(normed, tokens.size(), name_ + "attention.input");
    return attention_inputs_(all, tokens, pass);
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
    const Tensors of_text = text_.attention_inputs(text, sequence.text_tokens(), pass);
    const Tensors of_image = image_.attention_inputs(image, sequence.image_tokens(), pass);
    const auto joined = [&](size_t index) { return at::cat({of_text[index], of_image[index]}); };
    const Tensors attended = pass.attend(joined(0), joined(1), joined(2))
                                 .split_with_sizes({sequence.text, sequence.image()});
    return {text_.attention_branch(attended[0], pass), image_.attention_branch(attended[1], pass)};
  }

  Recomputed recomputed_;
  Stream text_;
  Stream image_;
};

}  // namespace

std::unique_ptr<Unit> make_double_block(const Site& site, const Recomputed& recomputed) {
  return std::make_unique<DoubleBlock>(site, recomputed);
}

}  // namespace lockstep::flux
