#pragma once

#include <map>
#include <vector>

#include "optim/adamw.h"
#include "optim/muon_plan.h"
#include "optim/optimizer.h"

namespace lockstep {

/// Muon on logical matrices. Momentum lives on the shards. Each matrix's owner gathers it,
/// orthogonalises it, and sends every holder its part of the update, so copies keep equal bits.
class Muon final : public Optimizer {
 public:
  /// `shards` are those for which is_for_muon() holds; `others` updates the rest.
  Muon(OptimizerSettings settings, const Plan& plan, const Groups& groups,
       const std::vector<const Shard*>& shards, AdamW others);

  void apply(const Update& update) override;
  std::vector<StateTensor> state() const override;

 private:
  struct Entry {
    const Shard* shard;
    std::vector<StridedRows> pieces;
    at::Tensor momentum;
  };

  /// A share of a matrix, as seen from its holder or its owner: `peer` is the other of the two.
  struct Route {
    int peer;
    size_t matrix;  ///< In the round.
    MuonShare share;
  };

  /// This rank's part in a round. Routes are in the order of their peers.
  struct Round {
    MuonRound matrices;  ///< Those that it holds a share of.
    std::vector<Route> held;
    std::vector<Route> owned;
  };

  /// The whole matrices that this rank owns, by their place in the round; undefined for others.
  using Matrices = std::vector<at::Tensor>;

  Round own_part(MuonRound round) const;
  Matrices gather(const Round& round, const Update& update) const;
  void orthogonalise_owned(const Round& round, const Matrices& matrices) const;
  void scatter(const Round& round, Matrices matrices, const Update& update) const;
  void copy_to_later_stages() const;

  OptimizerSettings settings_;
  const Plan& plan_;
  const Groups& groups_;
  at::TensorOptions working_;  ///< Of all that is sent and multiplied.
  AdamW others_;
  std::map<ParamId, Entry> entries_;
  std::vector<Round> rounds_;
};

}  // namespace lockstep
