#include "tasks/dflash/samples.h"

#include <algorithm>
#include <utility>

#include "base/random.h"

namespace lockstep::dflash {
namespace {

class RowSamples final : public Samples {
 public:
  explicit RowSamples(std::shared_ptr<const Rows> rows) : rows_(std::move(rows)) {}

  int64_t size() const override { return rows_->size(); }

  Sample at(int64_t number) const override {
    const Row row = rows_->at(number);
    Sample sample{.ids = {row.ids.begin(), row.ids.begin() + row.length}};
    // A row has no label for its first token, which is taken to be as the second.
    for (int64_t place = 0; place < row.length; ++place) {
      sample.is_target.push_back(row.labels[std::max<int64_t>(place - 1, 0)] != kNoTarget);
    }
    return sample;
  }

 private:
  std::shared_ptr<const Rows> rows_;
};

class SomeSamples final : public Samples {
 public:
  SomeSamples(std::shared_ptr<const Samples> all, int64_t first, int64_t count)
      : all_(std::move(all)), first_(first), count_(count) {}

  int64_t size() const override { return count_; }
  Sample at(int64_t number) const override { return all_->at(first_ + number); }

 private:
  std::shared_ptr<const Samples> all_;
  int64_t first_;
  int64_t count_;
};

}  // namespace

Data samples_of(const Dataset& dataset) {
  const auto wrapped = [](const std::shared_ptr<const Rows>& rows) {
    return rows ? std::make_shared<RowSamples>(rows) : nullptr;
  };
  return {wrapped(dataset.train), wrapped(dataset.eval), dataset.report};
}

Data open_text(const Recipe& recipe, const DataNeeds& needs, Findings& findings) {
  Recipe in_file_order = recipe;
  in_file_order.data.pack = false;
  in_file_order.data.shuffle = false;
  in_file_order.origins.erase("data.pack");
  in_file_order.origins.erase("data.shuffle");
  Data data = samples_of(open_dataset(in_file_order, needs, findings));
  limit_samples(data, recipe);
  return data;
}

std::shared_ptr<const Samples> some_of(std::shared_ptr<const Samples> samples, int64_t first,
                                       int64_t count) {
  if (count == 0) return nullptr;
  return std::make_shared<SomeSamples>(std::move(samples), first, count);
}

void limit_samples(Data& data, const Recipe& recipe) {
  if (!data.train || !recipe.draft.max_samples) return;
  data.train = some_of(data.train, 0, std::min(*recipe.draft.max_samples, data.train->size()));
}

int64_t sample_in_row(const Recipe& recipe, int64_t samples, int64_t row) {
  if (!recipe.data.shuffle) return row % samples;
  return permuted_index(RandomStream(recipe.seed, "draft samples", row / samples), samples,
                        row % samples);
}

Sample made_up_sample(int64_t length) {
  return {.ids = std::vector<int64_t>(length),
          .is_target = std::vector<bool>(length, true),
          .is_made_up = true};
}

}  // namespace lockstep::dflash
