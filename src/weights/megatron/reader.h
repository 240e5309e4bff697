#pragma once

#include <cstddef>
#include <map>
#include <memory>
#include <set>

#include "weights/megatron/placement.h"
#include "weights/stored_weights.h"

namespace lockstep {

/// The weights of one iteration of a Megatron checkpoint, in either format and at any layout.
class MegatronReader final : public StoredWeights {
 public:
  MegatronReader(Path iteration, const Declarations& model, const NameMap& names);

  void read(const ParamSpec& spec, const Box& box, const at::Tensor& into) override;
  at::ScalarType dtype(const ParamSpec& spec) const override;
  void require_equal_copies(const ParamSpec& spec) override;
  void require_equal_replicas(const ParamSpec& spec) override;
  const Carried& carried() const override { return carried_; }
  Account account() const override { return placement_.account; }

 private:
  /// Verified against its CRC.
  const ArchivedTensor& opened(const MegatronShard& shard);
  void read_piece(const ShardPiece& piece, const Box& wanted, const at::Tensor& into);
  bool agrees(const ParamSpec& spec, const ShardPiece& repeat);

  Path iteration_;
  std::shared_ptr<const MegatronFiles> files_;
  MegatronPlacement placement_;
  Carried carried_;
  std::map<const MegatronShard*, ArchivedTensor> opened_;
  std::set<const std::byte*> verified_;  ///< Tensors can share a storage.
};

}  // namespace lockstep
