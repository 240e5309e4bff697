#include "data/rows.h"

namespace lockstep {

Row empty_row(int64_t seq_length) {
  Row row{.ids = std::vector<int64_t>(seq_length, 0),
          .labels = std::vector<int64_t>(seq_length, kNoTarget),
          .positions = std::vector<int32_t>(seq_length),
          .document_starts = std::vector<int32_t>(seq_length)};
  mark_document(row, 0, seq_length);
  return row;
}

Row full_row(int64_t seq_length) {
  Row row = empty_row(seq_length);
  row.labels = row.ids;
  row.length = seq_length;
  row.samples = 1;
  return row;
}

void mark_document(Row& row, int64_t first, int64_t end) {
  for (int64_t index = first; index < end; ++index) {
    row.positions[index] = static_cast<int32_t>(index - first);
    row.document_starts[index] = static_cast<int32_t>(first);
  }
}

}  // namespace lockstep
