#include "data/flux/generated.h"

#include <ATen/ATen.h>

#include "base/random.h"

namespace lockstep::flux_data {
namespace {

at::Tensor normal_draws(const RandomStream& stream, int64_t first, at::IntArrayRef shape) {
  at::Tensor draws = at::empty(shape, at::kFloat);
  auto* values = draws.data_ptr<float>();
  const int64_t count = draws.numel();
  for (int64_t place = 0; place < count; ++place) values[place] = stream.normal(first + place);
  return draws;
}

}  // namespace

GeneratedSplit::GeneratedSplit(int64_t seed, Use use, int64_t size, const FluxShapes& shapes)
    : seed_(seed), use_(use), size_(size), shapes_(shapes) {}

FluxSample GeneratedSplit::at(int64_t index) const {
  constexpr int64_t kSubjects = 4;
  constexpr double kNoise = 0.1;
  constexpr double kLogVariance = -4;
  constexpr int64_t kDrawsForAnArray = int64_t{1} << 40;
  index %= size_;
  const bool is_training = use_ == Use::training;
  const RandomStream own(seed_, is_training ? "generated sample" : "generated validation", index);
  const RandomStream subject(seed_, "generated subject", own.bits(0) % kSubjects);
  const auto draw = [&](const RandomStream& stream, int64_t array, at::IntArrayRef shape) {
    return normal_draws(stream, array * kDrawsForAnArray, shape);
  };
  const auto varied = [&](int64_t array, at::IntArrayRef shared, at::IntArrayRef whole) {
    return draw(subject, array, shared).add(draw(own, array, whole), kNoise);
  };

  const auto& [text_tokens, text_width, pooled_width, channels, sides] = shapes_;
  const std::array<int64_t, 3> latent{channels, sides[0], sides[1]};
  const FluxSettings vae;
  FluxSample sample{
      .t5 = varied(1, {text_width}, {text_tokens, text_width}).to(at::kBFloat16),
      .clip = varied(2, {pooled_width}, {pooled_width}).to(at::kBFloat16),
      .mean =
          (varied(3, {channels, 1, 1}, latent) / vae.vae_scale + vae.vae_shift).to(at::kBFloat16),
      .logvar = (draw(own, 4, latent) * kNoise + kLogVariance).to(at::kBFloat16)};
  constexpr int64_t kBlocks = kEvalTimesteps / 2;
  if (!is_training) sample.timestep = (index * kBlocks / size_) + (kBlocks * (index % 2));
  return sample;
}

EmptyEncodings GeneratedSplit::empty_encodings() const {
  const auto draw = [&](std::string_view purpose, at::IntArrayRef shape) {
    return normal_draws(RandomStream(seed_, purpose), 0, shape).to(at::kBFloat16);
  };
  return {draw("generated empty t5", {shapes_.text_tokens, shapes_.text_width}),
          draw("generated empty clip", {shapes_.pooled_width})};
}

}  // namespace lockstep::flux_data

namespace lockstep {

FluxData generated_flux_data(const Recipe& recipe, const FluxShapes& shapes) {
  using flux_data::GeneratedSplit;
  const int64_t batch = recipe.train.global_batch;
  const auto train = std::make_shared<GeneratedSplit>(recipe.seed, GeneratedSplit::Use::training,
                                                      recipe.train.steps * batch, shapes);
  const auto eval = std::make_shared<GeneratedSplit>(recipe.seed, GeneratedSplit::Use::evaluation,
                                                     batch + 1, shapes);
  const auto listed = [](const FluxSplit& split) {
    return Json::array({Json{{"samples", split.size()}}});
  };
  return {.train = train,
          .eval = eval,
          .empty = train->empty_encodings(),
          .report = {{"train", listed(*train)}, {"eval", listed(*eval)}}};
}

}  // namespace lockstep
