#include "optim/muon.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <utility>

#include "ops/blend.h"
#include "optim/newton_schulz.h"
#include "optim/parcels.h"
#include "optim/strided_rows.h"

namespace lockstep {
namespace {

at::Tensor in_shard(const at::Tensor& shard, const MuonShare& share) {
  return shard.narrow(0, share.first_row, share.box.rows.size());
}

at::Tensor in_matrix(const at::Tensor& matrix, const MuonShare& share) {
  const auto& [rows, columns] = share.box;
  return matrix.slice(0, rows.begin, rows.end).slice(1, columns.begin, columns.end);
}

template <typename Route>
std::vector<Route> sources_among(std::vector<Route> routes) {
  std::erase_if(routes, [](const Route& route) { return !route.share.is_source; });
  return routes;
}

template <typename Route>
Parcels parcels_for(const std::vector<Route>& routes, const at::TensorOptions& options) {
  std::vector<Parcels::Label> labels;
  labels.reserve(routes.size());
  for (const Route& route : routes) labels.push_back({route.peer, route.share.box});
  return {std::move(labels), options};
}

}  // namespace

Muon::Muon(OptimizerSettings settings, const Plan& plan, const Groups& groups,
           const std::vector<const Shard*>& shards, AdamW others)
    : settings_(std::move(settings)),
      plan_(plan),
      groups_(groups),
      working_(at::TensorOptions(groups.device()).dtype(dtype_of(plan.precision))),
      others_(std::move(others)) {
  for (const Shard* shard : shards) {
    entries_[shard->id] = {.shard = shard,
                           .pieces = muon_pieces_of(plan.param(shard->id)),
                           .momentum = at::zeros(shard->value.sizes(), shard->value.options())};
  }
  for (MuonRound& round : plan_muon(plan, settings_.muon, groups.stage())) {
    rounds_.push_back(own_part(std::move(round)));
  }
}

Muon::Round Muon::own_part(MuonRound round) const {
  const int rank = groups_.along(Axis::stage).rank();
  Round part;
  for (MuonMatrix& matrix : round) {
    if (std::ranges::count(matrix.shares, rank, &MuonShare::rank) == 0) continue;
    const size_t place = part.matrices.size();
    for (const MuonShare& share : std::exchange(matrix.shares, {})) {
      if (share.rank == rank) part.held.push_back({matrix.owner, place, share});
      if (matrix.owner == rank) part.owned.push_back({share.rank, place, share});
    }
    part.matrices.push_back(std::move(matrix));
  }
  std::ranges::stable_sort(part.held, {}, &Route::peer);
  std::ranges::stable_sort(part.owned, {}, &Route::peer);
  return part;
}

void Muon::apply(const Update& update) {
  others_.apply(update);
  for (const auto& [id, entry] : entries_) {
    ops::blend({entry.momentum, settings_.muon.momentum},
               {entry.shard->grad, update.gradient_scale}, entry.momentum);
  }
  for (const Round& round : rounds_) {
    Matrices matrices = gather(round, update);
    orthogonalise_owned(round, matrices);
    scatter(round, std::move(matrices), update);
  }
  copy_to_later_stages();
}

Muon::Matrices Muon::gather(const Round& round, const Update& update) const {
  const std::vector<Route> outgoing = sources_among(round.held);
  Parcels sent = parcels_for(outgoing, working_);
  for (size_t index = 0; const Route& route : outgoing) {
    const Entry& entry = entries_.at(round.matrices[route.matrix].param);
    const at::Tensor momentum = in_shard(entry.momentum, route.share);
    if (settings_.muon.nesterov) {
      ops::blend({momentum, settings_.muon.momentum},
                 {in_shard(entry.shard->grad, route.share), update.gradient_scale}, sent[index++]);
    } else {
      sent[index++].copy_(momentum);
    }
  }

  const std::vector<Route> incoming = sources_among(round.owned);
  const Parcels received = parcels_for(incoming, working_);
  received.fill_from(std::move(sent), groups_.along(Axis::stage), "Muon's momentum");
  Matrices matrices(round.matrices.size());
  for (size_t index = 0; const Route& route : incoming) {
    const MuonMatrix& shape = round.matrices[route.matrix];
    at::Tensor& matrix = matrices[route.matrix];
    if (!matrix.defined()) matrix = at::empty({shape.rows, shape.columns}, working_);
    in_matrix(matrix, route.share).copy_(received[index++]);
  }
  return matrices;
}

void Muon::orthogonalise_owned(const Round& round, const Matrices& matrices) const {
  std::vector<at::Tensor> pieces;
  for (size_t place = 0; place < matrices.size(); ++place) {
    if (!matrices[place].defined()) continue;
    for (const StridedRows& rows : entries_.at(round.matrices[place].param).pieces) {
      pieces.push_back(view_rows(matrices[place], rows));
    }
  }
  orthogonalise(pieces, settings_.muon, plan_.precision);
}

void Muon::scatter(const Round& round, Matrices matrices, const Update& update) const {
  Parcels sent = parcels_for(round.owned, working_);
  for (size_t index = 0; const Route& route : round.owned) {
    sent[index++].copy_(in_matrix(matrices[route.matrix], route.share));
  }
  matrices.clear();

  const Parcels received = parcels_for(round.held, working_);
  received.fill_from(std::move(sent), groups_.along(Axis::stage), "Muon's updates");
  for (size_t index = 0; const Route& route : round.held) {
    const Shard& shard = *entries_.at(round.matrices[route.matrix].param).shard;
    const at::Tensor weight = in_shard(shard.value, route.share);
    ops::blend({weight, 1 - (update.lr * settings_.weight_decay)}, {received[index++], -update.lr},
               weight);
  }
}

// Two stages would batch a matrix with different neighbours, and could round it differently.
void Muon::copy_to_later_stages() const {
  for (const auto& [id, entry] : entries_) {
    const std::vector<int>& stages = plan_.param_stages[id];
    if (stages.size() == 1) continue;
    const at::Tensor& value = entry.shard->value;
    if (groups_.stage() != stages.front()) value.zero_();
    groups_.across_stages(stages).all_reduce(value, Reduction::sum, plan_.param(id).name).wait();
  }
}

std::vector<StateTensor> Muon::state() const {
  std::vector<StateTensor> tensors = others_.state();
  for (const auto& [id, entry] : entries_) {
    tensors.push_back({entry.shard, "momentum", entry.momentum});
  }
  return tensors;
}

}  // namespace lockstep
