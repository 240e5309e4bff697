#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ops/weight.h"
#include "parallel/groups.h"
#include "parallel/shard.h"
#include "plan/plan.h"

namespace lockstep {

/// Parameters with the same users, mesh, kind and dtype, whose shards lie in one flat buffer and
/// travel in one collective. Without sharding their Weights alias that buffer for good.
class Bucket {
 public:
  struct Member {
    Shard* shard = nullptr;  ///< The bucket gives it its tensors.
    ops::Weight* weight = nullptr;
    int64_t offset = 0;  ///< In the flat buffer; set by the bucket.
  };

  Bucket(const Plan& plan, const Groups& groups, std::vector<Member> members, Purpose purpose);

  bool is_sharded() const { return shards_ > 1; }
  bool has_gradients() const { return grads_.defined(); }
  /// Of the shards' gradients, and of any whole ones that are open or being reduced.
  int64_t gradient_bytes() const;

  /// Starts to gather the weights, unless another user has. Each call needs one release().
  void request();
  void await();
  void release();

  /// Passes a change of the master copies on to the Weights.
  void refresh();

  void zero_gradients();
  /// Gives every Weight a gradient to add to.
  void open_gradients();
  /// Starts to add the Weights' gradients to the shards', and takes them from the Weights.
  void start_scatter();
  void finish_scatter();
  /// Starts to sum the shards' gradients over the replicas.
  void start_replica_sum();
  /// Completes the gradients, also over the tensor ranks and stages that hold the same elements.
  void finish_sums();

 private:
  /// The start of `flat` in the shape that operations expect.
  at::Tensor as_weight(const at::Tensor& flat, const Member& member) const;
  at::Tensor as_shard(const at::Tensor& flat, const Member& member) const;
  void sum_over_split();

  const Plan& plan_;
  const Groups& groups_;
  std::vector<Member> members_;
  std::string label_;
  MeshAxes axes_;
  int shards_;
  at::ScalarType dtype_;

  at::Tensor masters_;
  at::Tensor grads_;
  at::Tensor working_;  ///< Unsharded only: the masters in the dtype of operations.

  int users_ = 0;
  at::Tensor gathered_;  ///< [shards, flat size] while it arrives.
  Handle gather_;
  std::vector<at::Tensor> whole_grads_;  ///< For each member [shards, padded shard size].
  at::Tensor scattered_;
  Handle scatter_;
  Handle replica_sum_;
};

at::ScalarType dtype_of(Precision precision);

/// The dtype in which operations see the parameter.
at::ScalarType dtype_of(const ParamSpec& spec, Precision precision);

}  // namespace lockstep
