#include "models/entry_layout.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <utility>

#include "models/kv_cache.h"
#include "ops/upload.h"

namespace lockstep {

EntryLayout::EntryLayout(const ForwardContext& context, int64_t rate) : batch_(context.batch()) {
  visible_.begin.resize(batch_.count(Tokens::all));
  visible_.end.resize(batch_.count(Tokens::all));
  if (context.cache() != nullptr) {
    lay_out_cached(*context.cache(), rate);
  } else {
    lay_out_batch(rate);
  }
}

void EntryLayout::lay_out_batch(int64_t rate) {
  const int64_t rows = std::ssize(batch_.rows());
  const int64_t length = batch_.count(Tokens::all) / rows;
  const int64_t entries_of_a_row = std::max<int64_t>(1, length / rate);
  ops::PoolWindows windows(rows * entries_of_a_row);
  std::vector<int64_t> positions(windows.size());

  for (int64_t number = 0; number < rows; ++number) {
    const Row& row = batch_.rows()[number];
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

void EntryLayout::lay_out_cached(const CachedPass& cache, int64_t rate) {
  ops::PoolWindows windows;
  std::vector<int64_t> pooled_rows;
  std::vector<int64_t> new_windows;
  std::vector<int64_t> positions;
  std::vector<int64_t> places;
  for (const CachedPass::Run& run : cache.runs()) {
    for (int64_t offset = 0; offset < run.count; ++offset) {
      const int64_t entries = (run.first_position + offset + 1) / rate;
      visible_.begin[run.first_token + offset] = static_cast<int32_t>(run.slot_row);
      visible_.end[run.first_token + offset] = static_cast<int32_t>(run.slot_row + entries);
    }
    const int64_t first_new = run.first_position / rate;
    const int64_t end = (run.first_position + run.count) / rate;
    if (first_new == end) continue;
    // An entry may overlap the window before its own, which is therefore pooled again.
    const int64_t first = std::max<int64_t>(0, first_new - 1);
    for (int64_t entry = first; entry < end; ++entry) {
      if (entry >= first_new) {
        new_windows.push_back(std::ssize(windows));
        positions.push_back(entry * rate);
        places.push_back(run.slot_row + entry);
      }
      windows.push_back({static_cast<int32_t>(pooled_rows.size()), entry > first});
      for (int64_t offset = 0; offset < rate; ++offset) {
        pooled_rows.push_back(run.slot_row + (entry * rate) + offset);
      }
    }
  }
  windows_ = std::make_shared<const ops::PoolWindows>(std::move(windows));
  pooled_rows_ = at::tensor(pooled_rows);
  new_windows_ = at::tensor(new_windows);
  positions_ = at::tensor(positions);
  places_ = at::tensor(places);
}

at::Tensor EntryLayout::pool(const at::Tensor& x, const ops::Weight& bias, int64_t width) const {
  if (!pooled_rows_.defined()) return ops::pool_windows(x, bias, width, windows_);
  const at::Tensor covered = x.index_select(0, ops::upload(pooled_rows_, x.device()));
  return ops::pool_windows(covered, bias, width, windows_)
      .index_select(0, ops::upload(new_windows_, x.device()));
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
