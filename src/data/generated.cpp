#include "data/generated.h"

#include <string>
#include <utility>

#include "base/random.h"

namespace lockstep {
namespace {

class GeneratedRows final : public Rows {
 public:
  GeneratedRows(const Recipe& recipe, std::string purpose, int64_t vocabulary, int64_t size)
      : seed_(recipe.seed),
        purpose_(std::move(purpose)),
        seq_length_(recipe.data.seq_length),
        vocabulary_(vocabulary),
        size_(size) {}

  int64_t size() const override { return size_; }

  Row at(int64_t index) const override {
    const RandomStream stream(seed_, purpose_, index);
    const auto below = [&, draws = uint64_t{0}](int64_t end) mutable {
      return static_cast<int64_t>(stream.bits(draws++) % end);
    };
    return make_row(below);
  }

 private:
  template <typename Draw>
  Row make_row(Draw below) const {
    Row row = empty_row(seq_length_);
    row.length = seq_length_ - (below(2) * below((seq_length_ / 4) + 1));
    const int64_t second_document = below(2) * below(row.length);
    mark_document(row, second_document, row.length);
    mark_document(row, row.length, seq_length_);
    row.samples = second_document > 0 ? 2 : 1;
    for (int64_t place = 0; place < row.length; ++place) {
      row.ids[place] = below(vocabulary_);
      const bool follows = place > 0 && place != second_document;
      if (follows && below(8) > 0) row.labels[place - 1] = row.ids[place];
    }
    return row;
  }

  int64_t seed_;
  std::string purpose_;
  int64_t seq_length_;
  int64_t vocabulary_;
  int64_t size_;
};

}  // namespace

Dataset generated_dataset(const Recipe& recipe, int64_t vocabulary) {
  const TrainSettings& train = recipe.train;
  Dataset dataset{.train = std::make_shared<GeneratedRows>(recipe, "generated data", vocabulary,
                                                           train.steps * train.global_batch)};
  if (recipe.data.eval.is_given() || recipe.data.megatron.has_eval_share()) {
    dataset.eval = std::make_shared<GeneratedRows>(recipe, "generated evaluation data", vocabulary,
                                                   train.global_batch + 1);
  }
  return dataset;
}

}  // namespace lockstep
