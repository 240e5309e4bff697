#include "data/samples.h"

#include <algorithm>
#include <map>
#include <numeric>

namespace lockstep::data {
namespace {

void count(Tally& tally, int64_t document) {
  if (tally.count++ == 0) tally.first = document + 1;
}

/// The last target of each piece is the first input of the next.
void cut_text(const Document& document, int64_t seq_length, std::vector<Sample>& samples) {
  for (int64_t done = 0; done < document.length - 1; done += seq_length) {
    const auto inputs = static_cast<int32_t>(std::min(seq_length, document.length - 1 - done));
    samples.push_back({document.position + done, inputs, inputs});
  }
}

/// The row of each sample.
std::vector<int64_t> rows_in_order(std::span<const Sample> samples, int64_t seq_length,
                                   Packing packing) {
  std::vector<int64_t> rows;
  rows.reserve(samples.size());
  int64_t row = -1;
  int64_t room = 0;
  for (const Sample& sample : samples) {
    if (packing == Packing::none || sample.inputs > room) {
      ++row;
      room = seq_length;
    }
    room -= sample.inputs;
    rows.push_back(row);
  }
  return rows;
}

std::vector<int64_t> rows_by_best_fit(std::span<const Sample> samples, int64_t seq_length) {
  std::vector<int64_t> longest_first(samples.size());
  std::iota(longest_first.begin(), longest_first.end(), 0);
  std::ranges::stable_sort(longest_first, std::greater{},
                           [&](int64_t index) { return samples[index].inputs; });
  std::vector<int64_t> rows(samples.size());
  std::map<int64_t, std::vector<int64_t>> rows_by_room;
  int64_t opened = 0;
  for (const int64_t index : longest_first) {
    int64_t room = seq_length;
    const auto best = rows_by_room.lower_bound(samples[index].inputs);
    if (best == rows_by_room.end()) {
      rows[index] = opened++;
    } else {
      room = best->first;
      rows[index] = best->second.back();
      best->second.pop_back();
      if (best->second.empty()) rows_by_room.erase(best);
    }
    room -= samples[index].inputs;
    if (room > 0) rows_by_room[room].push_back(rows[index]);
  }
  return rows;
}

class PackedRows : public Rows {
 public:
  PackedRows(std::shared_ptr<const PreparedData> data, std::span<const Sample> samples,
             const std::vector<int64_t>& row_of, int64_t seq_length)
      : data_(std::move(data)),
        seq_length_(seq_length),
        samples_(samples.size()),
        row_starts_(std::ranges::max(row_of) + 2) {
    for (const int64_t row : row_of) ++row_starts_[row + 1];
    std::partial_sum(row_starts_.begin(), row_starts_.end(), row_starts_.begin());
    std::vector<int64_t> next = row_starts_;
    for (size_t index = 0; index < samples.size(); ++index) {
      samples_[next[row_of[index]]++] = samples[index];
    }
  }

  int64_t size() const override { return std::ssize(row_starts_) - 1; }

  Row at(int64_t index) const override {
    index %= size();
    Row row = empty_row(seq_length_);
    for (int64_t number = row_starts_[index]; number < row_starts_[index + 1]; ++number) {
      const Sample& sample = samples_[number];
      data_->tokens().read(sample.position, std::span(row.ids).subspan(row.length, sample.inputs));
      data_->read_labels(sample.position + 1,
                         std::span(row.labels).subspan(row.length, sample.labels));
      mark_document(row, row.length, row.length + sample.inputs);
      row.length += sample.inputs;
      ++row.samples;
    }
    mark_document(row, row.length, seq_length_);
    return row;
  }

 private:
  std::shared_ptr<const PreparedData> data_;
  int64_t seq_length_;
  std::vector<Sample> samples_;  ///< Row by row.
  std::vector<int64_t> row_starts_;
};

}  // namespace

Samples cut_samples(const PreparedData& data, int64_t seq_length) {
  Samples samples;
  for (int64_t index = 0; index < data.manifest().documents; ++index) {
    const Document document = data.document(index);
    if (document.kind == DocumentKind::text && document.length > 1) {
      cut_text(document, seq_length, samples.all);
      continue;
    }
    samples.longest_example = std::max(samples.longest_example, document.length);
    const auto inputs = static_cast<int32_t>(std::min(seq_length, document.length));
    const Sample sample{document.position, inputs, std::max(0, inputs - 1)};
    if (count_targets(data, sample) == 0) {
      count(samples.dropped, index);
      continue;
    }
    if (document.length > seq_length) count(samples.truncated, index);
    samples.all.push_back(sample);
  }
  return samples;
}

int64_t count_targets(const PreparedData& data, const Sample& sample) {
  return data.count_labels(sample.position + 1, sample.labels);
}

std::shared_ptr<const Rows> pack_samples(std::shared_ptr<const PreparedData> data,
                                         std::span<const Sample> samples, int64_t seq_length,
                                         Packing packing) {
  const std::vector<int64_t> row_of = packing == Packing::tight
                                          ? rows_by_best_fit(samples, seq_length)
                                          : rows_in_order(samples, seq_length, packing);
  return std::make_shared<PackedRows>(std::move(data), samples, row_of, seq_length);
}

}  // namespace lockstep::data
