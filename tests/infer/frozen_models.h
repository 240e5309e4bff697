#pragma once

#include <ATen/ATen.h>

#include "comm/threads.h"
#include "infer/decoder.h"
#include "support/tiny_runs.h"

namespace lockstep::testing {

inline TokenIds drawn_ids(int64_t seed, int64_t count) {
  const RandomStream stream(seed, "prompt");
  TokenIds ids(count);
  for (int64_t place = 0; place < count; ++place) {
    ids[place] = static_cast<int64_t>(stream.bits(place) % 64);
  }
  return ids;
}

inline double largest_difference(const at::Tensor& one, const at::Tensor& other) {
  if (one.sizes() != other.sizes()) return INFINITY;
  return (one.to(at::kFloat) - other.to(at::kFloat)).abs().max().item<double>();
}

class FrozenModels : public TinyRuns {
 protected:
  /// Calls `body` on every rank of a replica.
  void on_replica(const std::string& family, const Overrides& overrides,
                  const std::function<void(Runner&)>& body) const {
    Findings findings;
    const Recipe recipe = recipe_of(family, overrides, findings);
    const auto model = plan_frozen_model(recipe, replica_ranks(recipe), findings);
    ASSERT_FALSE(findings.has_errors()) << findings.describe_errors();
    run_on_threads(replica_ranks(recipe), [&](World& world) {
      Runner runner(*model, world);
      body(runner);
    });
  }

  static bool has_experts(const std::string& family) {
    return tiny_configs().at(family).find("num_local_experts") != std::string::npos;
  }
};

}  // namespace lockstep::testing
