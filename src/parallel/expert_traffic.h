#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string>
#include <vector>

#include "comm/group.h"
#include "parallel/exchange.h"

namespace lockstep {

/// What routers do where tensors are shape-only, and so cannot say.
enum class AssumedRouting : uint8_t {
  balanced,  ///< The group's tokens are dealt to the experts in turn.
  worst,     ///< All of them choose this rank's experts first.
};

/// The routing of one rank's tokens.
struct ExpertLoad {
  at::Tensor counts;  ///< int64 [experts]
  int64_t tokens = 0;
  int64_t top_k = 0;
  AssumedRouting if_shape_only = AssumedRouting::balanced;
};

/// How many rows go between this rank and each expert of its group.
class ExpertTraffic {
 public:
  /// Tells each member how many rows its experts will get from here, and learns the same from
  /// them. This is the one place where routing reaches the host.
  static ExpertTraffic agree(const ExpertLoad& load, Group& group, const std::string& label);

  /// From table().
  explicit ExpertTraffic(at::Tensor table) : table_(std::move(table)) {}

  /// int64 [sent or received, member, the member's or our expert], on the host.
  const at::Tensor& table() const { return table_; }

  /// Takes rows that are in order of expert to the ranks of their experts.
  Exchange dispatch(Group& group, std::string label) const;

  /// For each of our experts.
  std::vector<int64_t> rows_by_expert() const;

  /// Rows arrive in order of sender. These are permutations (int64, on the host) into the order of
  /// our experts, and back.
  at::Tensor order_by_expert() const;
  at::Tensor order_by_sender() const;

 private:
  at::Tensor table_;
};

}  // namespace lockstep
