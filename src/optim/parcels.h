#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string_view>
#include <vector>

#include "comm/group.h"
#include "plan/range.h"

namespace lockstep {

/// One side of an all-to-all: rectangles laid end to end, each to or from one peer.
class Parcels {
 public:
  struct Label {
    int peer = 0;
    Box box;
  };

  /// The labels are in the order of their peers. The contents are not initialised.
  Parcels(std::vector<Label> labels, const at::TensorOptions& options);

  /// A view [rows, columns].
  at::Tensor operator[](size_t index) const;

  /// All members call it together. It frees what it sent.
  void fill_from(Parcels&& sent, Group& group, std::string_view label) const;

 private:
  std::vector<int64_t> elements_by_peer(int peers) const;

  std::vector<Label> labels_;
  std::vector<int64_t> offsets_;
  at::Tensor flat_;
};

}  // namespace lockstep
