#include "data/corpus_rows.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/error.h"
#include "base/random.h"

namespace lockstep::data {
namespace {

constexpr int64_t kCheckedAtOnce = int64_t{1} << 16;

void read_checked(const Stretch& stretch, const WindowFormat& format, int64_t sequence,
                  int64_t offset, std::span<int64_t> ids) {
  const IndexedTokens& corpus = stretch.corpus();
  const int64_t position = stretch.position(sequence) + offset;
  corpus.read(position, ids);
  const auto outside = std::ranges::find_if(ids, [&](int64_t id) {
    return (id < 0 || id >= format.vocabulary) && id != format.megatron.pad;
  });
  if (outside == ids.end()) return;
  const int64_t number = stretch.number(sequence);
  throw InputError(
      "{}: token {} of sequence {} has the id {}, outside the model's vocabulary of {}; tokenise "
      "the corpus with the model's tokenizer, or raise model.config.vocab_size",
      bin_file(corpus.prefix()).string(),
      position - corpus.position(number) + (outside - ids.begin()), number, *outside,
      format.vocabulary);
}

/// Up to seq_length + 1 tokens.
std::vector<int64_t> read_window(const Stretch& stretch, const WindowFormat& format,
                                 const WindowOrder& order, Cursor cursor) {
  std::vector<int64_t> tokens(format.seq_length + 1);
  int64_t filled = 0;
  for (; filled < std::ssize(tokens) && cursor.slot < std::ssize(order.sequences); ++cursor.slot) {
    const int64_t sequence = order.sequences[cursor.slot];
    const int64_t offset = std::exchange(cursor.offset, 0);
    const int64_t count = std::min(std::ssize(tokens) - filled, stretch.length(sequence) - offset);
    read_checked(stretch, format, sequence, offset, std::span(tokens).subspan(filled, count));
    filled += count;
  }
  tokens.resize(filled);
  return tokens;
}

Row row_of(const std::vector<int64_t>& window, const WindowFormat& format) {
  const MegatronSettings& options = format.megatron;
  Row row = empty_row(format.seq_length);
  row.length = std::ssize(window) - 1;
  row.samples = 1;
  int32_t start = 0;
  for (int32_t index = 0; index < row.length; ++index) {
    const bool is_eod = window[index] == options.eod;
    const bool is_masked = (is_eod && options.mask_eod_loss) || window[index + 1] == options.pad;
    row.ids[index] = window[index] == options.pad ? 0 : window[index];
    row.labels[index] = is_masked ? kNoTarget : window[index + 1];
    if (options.reset_positions) row.positions[index] = index - start;
    if (options.reset_attention) row.document_starts[index] = start;
    if (is_eod) start = index + 1;
  }
  mark_document(row, row.length, format.seq_length);
  return row;
}

class WindowRows : public Rows {
 public:
  WindowRows(Stretch stretch, WindowFormat format, WindowOrder order)
      : stretch_(std::move(stretch)), format_(std::move(format)), order_(std::move(order)) {}

  int64_t size() const override { return std::ssize(order_.windows); }

  Row at(int64_t index) const override {
    return row_of(read_window(stretch_, format_, order_, order_.windows[index % size()]), format_);
  }

 private:
  Stretch stretch_;
  WindowFormat format_;
  WindowOrder order_;
};

class EpochRows : public Rows {
 public:
  EpochRows(Stretch stretch, WindowFormat format, uint32_t seed)
      : stretch_(std::move(stretch)), format_(std::move(format)), seed_(seed) {}

  int64_t size() const override { return full_windows(stretch_.tokens(), format_.seq_length); }

  Row at(int64_t index) const override { return epoch(index / size())->at(index); }

 private:
  /// Keeps the epochs next to the one asked for, since a batch may span a boundary.
  SharedRows epoch(int64_t number) const {
    const std::scoped_lock lock(mutex_);
    std::erase_if(epochs_, [&](const auto& entry) { return std::abs(entry.first - number) > 1; });
    SharedRows& rows = epochs_[number];
    if (!rows) {
      const auto drawn = static_cast<uint32_t>(RandomStream(seed_, "corpus epoch", number).bits(0));
      rows = window_rows(
          stretch_, format_,
          megatron_order(stretch_, format_.seq_length, std::nullopt, number == 0 ? seed_ : drawn));
    }
    return rows;
  }

  Stretch stretch_;
  WindowFormat format_;
  uint32_t seed_;
  mutable std::mutex mutex_;
  mutable std::map<int64_t, SharedRows> epochs_;
};

}  // namespace

SharedRows window_rows(Stretch stretch, WindowFormat format, WindowOrder order) {
  return std::make_shared<WindowRows>(std::move(stretch), std::move(format), std::move(order));
}

SharedRows epoch_rows(Stretch stretch, WindowFormat format, uint32_t seed) {
  return std::make_shared<EpochRows>(std::move(stretch), std::move(format), seed);
}

void check_first_ids(const Stretch& stretch, const WindowFormat& format, int64_t tokens) {
  std::vector<int64_t> ids;
  for (int64_t sequence = 0; sequence < stretch.sequences() && tokens > 0; ++sequence) {
    const int64_t length = std::min(tokens, stretch.length(sequence));
    for (int64_t offset = 0; offset < length; offset += kCheckedAtOnce) {
      ids.resize(std::min(kCheckedAtOnce, length - offset));
      read_checked(stretch, format, sequence, offset, ids);
    }
    tokens -= length;
  }
  stretch.corpus().release_pages();
}

}  // namespace lockstep::data
