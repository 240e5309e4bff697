#pragma once

#include <cstdint>
#include <memory>

#include "models/flow.h"
#include "models/flux/parts.h"
#include "recipe/recipe.h"

namespace lockstep::flux {

// What the first unit takes in, whole.
constexpr const char* kNoisyLatents = "noisy_latents";    ///< [image tokens, samples, patch width]
constexpr const char* kPrompts = "prompts";               ///< [text tokens, samples, text width]
constexpr const char* kPooledPrompts = "pooled_prompts";  ///< [samples, pooled width]
constexpr const char* kTimes = "times";                   ///< fp32 [samples], from 0 to 1

// What passes between units: the condition, and this rank's share of either two streams or one.
constexpr const char* kCondition = "condition";  ///< [samples, width]; fp32, for its long sum back
constexpr const char* kText = "text";
constexpr const char* kImage = "image";
constexpr const char* kJoint = "joint";

/// What the last unit gives out: [own image tokens, samples, patch width].
constexpr const char* kVelocities = "velocities";

class Unit {
 public:
  virtual ~Unit() = default;
  virtual void forward(Flow& flow, const Pass& pass) const = 0;
};

/// The parts of a block that are computed again in the backward pass.
struct Recomputed {
  bool attention = false;
  bool mlp = false;
  bool mlp_activation = false;
};

std::unique_ptr<Unit> make_embedding(const Site& site);
std::unique_ptr<Unit> make_double_block(const Site& site, const Recomputed& recomputed);
std::unique_ptr<Unit> make_single_block(const Site& site, const Recomputed& recomputed);
/// A single block that gives out only the image, since nothing after it reads the text.
std::unique_ptr<Unit> make_last_block(const Site& site, const Recomputed& recomputed);
std::unique_ptr<Unit> make_head(const Site& site);

}  // namespace lockstep::flux
