#include "parallel/bucket.h"

#include <ATen/ATen.h>

#include <utility>

#include "plan/degrees.h"

namespace lockstep {
namespace {

/// The elements set aside for each rank's shard, be it full, short or empty.
int64_t padded_size(const Bucket::Member& member) {
  const Holding& holding = member.shard->holding;
  return holding.rows_per_shard * holding.columns;
}

/// Sets the offsets and returns the flat size. Every member starts on a cache line.
int64_t lay_out(std::vector<Bucket::Member>& members) {
  constexpr int64_t kAlignment = 32;
  int64_t size = 0;
  for (Bucket::Member& member : members) {
    member.offset = size;
    size += round_up(padded_size(member), kAlignment);
  }
  return size;
}

/// The members' `parts`, each [shards, padded size], at their offsets in [shards, flat size].
at::Tensor side_by_side(const std::vector<Bucket::Member>& members,
                        const std::vector<at::Tensor>& parts, int64_t flat_size) {
  if (parts.front().size(1) == flat_size) return parts.front();
  at::Tensor joined = at::empty({parts.front().size(0), flat_size}, parts.front().options());
  for (size_t index = 0; index < members.size(); ++index) {
    const int64_t end = members[index].offset + padded_size(members[index]);
    const int64_t next = index + 1 < members.size() ? members[index + 1].offset : flat_size;
    joined.slice(1, members[index].offset, end).copy_(parts[index]);
    if (end < next) joined.slice(1, end, next).zero_();
  }
  return joined;
}

}  // namespace

at::ScalarType dtype_of(Precision precision) {
  return precision == Precision::bf16 ? at::kBFloat16 : at::kFloat;
}

at::ScalarType dtype_of(const ParamSpec& spec, Precision precision) {
  if (spec.storage == Storage::int64) return at::kLong;
  return spec.storage == Storage::fp32 ? at::kFloat : dtype_of(precision);
}

Bucket::Bucket(const Plan& plan, const Groups& groups, std::vector<Member> members, Purpose purpose)
    : plan_(plan), groups_(groups), members_(std::move(members)) {
  const ParamSpec& first = plan.param(members_.front().shard->id);
  label_ = first.name + (members_.size() > 1 ? " and others" : "");
  axes_ = axes_of(first.mesh);
  shards_ = shard_degree(first, plan.mesh);
  dtype_ = dtype_of(first, plan.precision);

  const at::TensorOptions on_device(groups.device());
  // Weights that are never updated or saved need no more digits than operations see.
  const at::ScalarType kept =
      purpose == Purpose::training ? dtype_of(first, Precision::fp32) : dtype_;
  masters_ = at::zeros({lay_out(members_)}, on_device.dtype(kept));
  if (first.kind == ParamKind::trained && purpose == Purpose::training) {
    grads_ = at::zeros_like(masters_);
  }
  if (!is_sharded()) working_ = masters_.to(dtype_);

  for (const Member& member : members_) {
    member.shard->value = as_shard(masters_, member);
    if (has_gradients()) member.shard->grad = as_shard(grads_, member);
    if (is_sharded()) continue;
    member.weight->value = as_weight(working_.slice(0, member.offset), member);
    if (has_gradients()) member.weight->grad = as_weight(member.shard->grad, member);
  }
}

at::Tensor Bucket::as_weight(const at::Tensor& flat, const Member& member) const {
  const Holding& holding = member.shard->holding;
  at::Tensor elements = flat.view({-1}).narrow(0, 0, holding.rows * holding.columns);
  if (plan_.param(member.shard->id).is_vector()) return elements;
  return elements.view({holding.rows, holding.columns});
}

at::Tensor Bucket::as_shard(const at::Tensor& flat, const Member& member) const {
  const Holding& holding = member.shard->holding;
  const int64_t rows = holding.shard_rows.size();
  return flat.narrow(0, member.offset, rows * holding.columns).view({rows, holding.columns});
}

int64_t Bucket::gradient_bytes() const {
  if (!has_gradients()) return 0;
  size_t bytes = grads_.nbytes();
  for (const at::Tensor& whole : whole_grads_) bytes += whole.nbytes();
  // A scatter in flight holds its input too.
  if (scattered_.defined()) bytes += scattered_.nbytes() * (1 + shards_);
  return static_cast<int64_t>(bytes);
}

void Bucket::request() {
  if (!is_sharded() || users_++ > 0) return;
  gathered_ = at::empty({shards_, masters_.numel()}, masters_.options().dtype(dtype_));
  gather_ = groups_.along(axes_.shard).all_gather(gathered_, masters_.to(dtype_), label_);
}

void Bucket::await() {
  if (!gathered_.defined()) return;
  gather_.wait();
  for (const Member& member : members_) {
    const at::Tensor pieces = gathered_.narrow(1, member.offset, padded_size(member));
    member.weight->value = as_weight(pieces.contiguous(), member);
  }
  gathered_.reset();
}

void Bucket::release() {
  if (!is_sharded() || --users_ > 0) return;
  for (const Member& member : members_) member.weight->value.reset();
}

void Bucket::refresh() {
  if (!is_sharded() && !working_.is_same(masters_)) working_.copy_(masters_);
}

void Bucket::zero_gradients() { grads_.zero_(); }

void Bucket::open_gradients() {
  if (!is_sharded() || !whole_grads_.empty()) return;
  for (const Member& member : members_) {
    whole_grads_.push_back(at::zeros({shards_, padded_size(member)}, grads_.options()));
    member.weight->grad = as_weight(whole_grads_.back(), member);
  }
}

void Bucket::start_scatter() {
  const at::Tensor by_rank = side_by_side(members_, whole_grads_, grads_.numel());
  for (const Member& member : members_) member.weight->grad.reset();
  whole_grads_.clear();
  scattered_ = at::empty_like(grads_);
  scatter_ = groups_.along(axes_.shard).reduce_scatter(scattered_, by_rank, label_);
}

void Bucket::finish_scatter() {
  scatter_.wait();
  grads_.add_(scattered_);
  scattered_.reset();
}

void Bucket::start_replica_sum() {
  replica_sum_ = groups_.along(axes_.replica).all_reduce(grads_, Reduction::sum, label_);
}

void Bucket::finish_sums() {
  replica_sum_.wait();
  sum_over_split();
  const std::vector<int>& stages = plan_.param_stages[members_.front().shard->id];
  groups_.across_stages(stages).all_reduce(grads_, Reduction::sum, label_).wait();
}

// A box with several copies may be shared by only some ranks of the axis, as a repeated key/value
// head is. So the sum has a place for each set of sharers, and a rank leaves the others' at zero.
void Bucket::sum_over_split() {
  struct Place {
    at::Tensor grad;
    int64_t offset;
  };
  Group& group = groups_.along(axes_.split);
  std::vector<Place> places;
  int64_t size = 0;
  for (const Member& member : members_) {
    for (const HeldBox& held : member.shard->holding.boxes) {
      if (held.copies == 1) continue;
      const int64_t own_set = group.rank() / held.copies;
      places.push_back(
          {rows_of(member.shard->grad, held).view({-1}), size + (own_set * held.box.elements())});
      size += group.size() / held.copies * held.box.elements();
    }
  }
  if (places.empty()) return;
  const at::Tensor sums = at::zeros({size}, grads_.options());
  for (const auto& [grad, offset] : places) sums.narrow(0, offset, grad.numel()).copy_(grad);
  group.all_reduce(sums, Reduction::sum, label_).wait();
  for (const auto& [grad, offset] : places) grad.copy_(sums.narrow(0, offset, grad.numel()));
}

}  // namespace lockstep
