#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <string>
#include <vector>

#include "optim/optimizer.h"

namespace lockstep::testing {

/// Logical matrices, by ParamId.
using Table = std::vector<at::Tensor>;

constexpr int64_t kHeads = 4;
constexpr int64_t kExperts = 4;

/// Two layers with every kind of split, and a matrix that the first and last units share.
Declarations small_model();
ParamId id_of(const std::string& name);

/// Mixes of every degree, including shards that are uneven or empty.
std::vector<Layout> layouts();

Plan plan_for(const Layout& layout, Declarations model, Precision precision = Precision::fp32);

Table random_table(uint64_t seed);

struct Rank {
  const Plan& plan;
  const Groups& groups;
  const ParamStore& store;

  void set_gradients(const Table& gradients) const;
};

/// Runs `body` on each rank with the small model's weights at random_table(0), and returns the
/// weights that it leaves. The test fails if two copies of an element differ in any bit.
Table weights_after(const Layout& layout, const std::function<void(const Rank&)>& body,
                    Precision precision = Precision::fp32);

void expect_near(const Table& actual, const Table& expected, double tolerance);

}  // namespace lockstep::testing
