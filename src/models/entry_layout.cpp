#include "models/entry_layout.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <utility>

namespace lockstep {

EntryLayout::EntryLayout(const TokenBatch& batch, int64_t rate) : batch_(batch) {
  const int64_t rows = std::ssize(batch.rows());
  const int64_t length = batch.count(Tokens::all) / rows;
  const int64_t entries_of_a_row = std::max<int64_t>(1, length / rate);
  ops::PoolWindows windows(rows * entries_of_a_row);
  std::vector<int64_t> positions(windows.size());
  visible_.begin.resize(rows * length);
  visible_.end.resize(rows * length);

  for (int64_t number = 0; number < rows; ++number) {
    const Row& row = batch.rows()[number];
    auto next = static_cast<int32_t>(number * entries_of_a_row);
    int32_t first_of_document = next;
    for (int64_t place = 0; place < row.length; ++place) {
      const int64_t token = (number * length) + place;
      const int64_t seen = place + 1 - row.document_starts[place];
      if (seen == 1) first_of_document = next;
      if (seen % rate == 0) {
        windows[next] = {static_cast<int32_t>(token + 1 - rate), next > first_of_document};
        positions[next++] = row.positions[place + 1 - rate];
      }
      visible_.begin[token] = first_of_document;
      visible_.end[token] = next;
    }
  }
  windows_ = std::make_shared<const ops::PoolWindows>(std::move(windows));
  positions_ = at::tensor(positions);
}

std::shared_ptr<const ops::KeyRanges> EntryLayout::visible_to(Tokens queries) const {
  auto ranges = std::make_shared<ops::KeyRanges>();
  for (const int64_t token : batch_.indices(queries)) {
    ranges->begin.push_back(visible_.begin[token]);
    ranges->end.push_back(visible_.end[token]);
  }
  return ranges;
}

}  // namespace lockstep
