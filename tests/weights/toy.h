#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "weights/checkpoint.h"

namespace lockstep::testing {

/// Four layers with every kind of split, a stack of experts, buffers and a tied head.
Declarations toy_model();
NameMap toy_names();

/// Between them they give uneven, repeated and empty shards, and a parameter on two stages.
std::vector<Layout> toy_layouts();

/// A parameter's logical matrix. No two elements, parameters or variants are alike.
at::Tensor pattern(const ParamSpec& spec, int variant);

/// One thread rank, with an optimizer's slot beside each trained weight.
struct ToyRank {
  ToyRank(const Plan& its_plan, World& world);

  CheckpointContext context() const { return {plan, groups, files, {{"seed", 7}}}; }
  std::vector<StateTensor> state() const;

  /// The weights become that variant of the pattern, and the other slot its negation.
  void set(int variant) const;
  void expect_state(int variant) const;
  void expect_weights(const std::function<at::Tensor(const ParamSpec&)>& logical) const;
  void expect_weights(int variant) const;

  const Plan& plan;
  Groups groups;
  ParamStore store;
  std::vector<StateTensor> moments;
  ModelFiles files{.config = {{"model_type", "toy"}}, .names = toy_names()};
};

void on_ranks(const Layout& layout, const std::function<void(ToyRank&)>& body,
              const Declarations& model = toy_model());

/// Saves variant N as step N.
void save_steps(const Path& checkpoints, const std::vector<int>& steps,
                const CheckpointSettings& settings = {}, const Layout& layout = {.tensor = 2});

using Tensors = std::map<std::string, at::Tensor>;
void write_tensors(const Path& file, const Tensors& tensors);
Tensors read_tensors(const Path& file);

using Names = std::set<std::string>;
Names names_in(const Path& folder);

void flip_last_byte(const Path& file);

ModelSource locate(const Path& from);

}  // namespace lockstep::testing
