#include "optim/parcels.h"

#include <ATen/ATen.h>

#include <utility>

namespace lockstep {

Parcels::Parcels(std::vector<Label> labels, const at::TensorOptions& options)
    : labels_(std::move(labels)) {
  int64_t size = 0;
  for (const Label& label : labels_) {
    offsets_.push_back(size);
    size += label.box.elements();
  }
  flat_ = at::empty({size}, options);
}

at::Tensor Parcels::operator[](size_t index) const {
  const Box& box = labels_[index].box;
  return flat_.narrow(0, offsets_[index], box.elements())
      .view({box.rows.size(), box.columns.size()});
}

void Parcels::fill_from(Parcels&& sent, Group& group, std::string_view label) const {
  const Parcels input = std::move(sent);
  const std::vector<int64_t> incoming = elements_by_peer(group.size());
  const std::vector<int64_t> outgoing = input.elements_by_peer(group.size());
  group.all_to_all(flat_, input.flat_, incoming, outgoing, label).wait();
}

std::vector<int64_t> Parcels::elements_by_peer(int peers) const {
  std::vector<int64_t> elements(peers);
  for (const Label& label : labels_) elements[label.peer] += label.box.elements();
  return elements;
}

}  // namespace lockstep
