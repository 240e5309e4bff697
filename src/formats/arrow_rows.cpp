#include "formats/arrow_rows.h"

#include "base/error.h"

#ifdef LOCKSTEP_ARROW

#include <arrow/array.h>
#include <arrow/buffer.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>

namespace lockstep {
namespace {

using Batch = std::shared_ptr<arrow::RecordBatch>;
using BatchVisitor = std::function<void(const arrow::RecordBatch&)>;

void require_sound(const arrow::Status& status) {
  if (!status.ok()) throw InputError("it is not a whole Arrow file ({})", status.message());
}

template <typename Value>
Value sound(arrow::Result<Value> result) {
  require_sound(result.status());
  return result.MoveValueUnsafe();
}

template <typename Array>
ArrowCell bytes_at(const arrow::Array& array, int64_t row) {
  return static_cast<const Array&>(array).GetView(row);
}

template <typename Array>
ArrowCell integer_at(const arrow::Array& array, int64_t row) {
  return static_cast<int64_t>(static_cast<const Array&>(array).Value(row));
}

ArrowCell cell_at(const arrow::Array* array, int64_t row, const std::string& column) {
  if (array == nullptr || array->IsNull(row)) return {};
  using Type = arrow::Type;
  switch (array->type_id()) {
    case Type::BINARY:
    case Type::STRING: return bytes_at<arrow::BinaryArray>(*array, row);
    case Type::LARGE_BINARY:
    case Type::LARGE_STRING: return bytes_at<arrow::LargeBinaryArray>(*array, row);
    case Type::BINARY_VIEW:
    case Type::STRING_VIEW: return bytes_at<arrow::BinaryViewArray>(*array, row);
    case Type::FIXED_SIZE_BINARY: return bytes_at<arrow::FixedSizeBinaryArray>(*array, row);
    case Type::INT8: return integer_at<arrow::Int8Array>(*array, row);
    case Type::INT16: return integer_at<arrow::Int16Array>(*array, row);
    case Type::INT32: return integer_at<arrow::Int32Array>(*array, row);
    case Type::INT64: return integer_at<arrow::Int64Array>(*array, row);
    case Type::UINT8: return integer_at<arrow::UInt8Array>(*array, row);
    case Type::UINT16: return integer_at<arrow::UInt16Array>(*array, row);
    case Type::UINT32: return integer_at<arrow::UInt32Array>(*array, row);
    default:
      throw InputError("its column `{}` holds {}, and not bytes, text or integers", column,
                       array->type()->ToString());
  }
}

void visit_stream(arrow::io::BufferReader& input, const BatchVisitor& visit) {
  const auto reader = sound(arrow::ipc::RecordBatchStreamReader::Open(&input));
  for (Batch batch;;) {
    const int64_t before = sound(input.Tell());
    require_sound(reader->ReadNext(&batch));
    if (batch) {
      visit(*batch);
      continue;
    }
    // libarrow also takes the file's end for the stream's, and so a cut file for a shorter one.
    if (sound(input.Tell()) > before) return;
    throw InputError("it is not a whole Arrow file (it lacks the stream's end)");
  }
}

void visit_batches(std::span<const std::byte> bytes, const BatchVisitor& visit) {
  const std::string_view content(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  arrow::io::BufferReader input(std::make_shared<arrow::Buffer>(content));
  if (!content.starts_with("ARROW1")) return visit_stream(input, visit);
  const auto reader = sound(arrow::ipc::RecordBatchFileReader::Open(&input));
  for (int index = 0; index < reader->num_record_batches(); ++index) {
    visit(*sound(reader->ReadRecordBatch(index)));
  }
}

}  // namespace

void read_arrow_rows(const Path& path, const std::vector<std::string>& columns,
                     const ArrowRowVisitor& visit) {
  constexpr size_t kMostResidentBytes = size_t{16} << 20;
  const MappedFile file(path);
  size_t resident = 0;
  std::vector<ArrowCell> cells(columns.size());
  visit_batches(file.bytes(), [&](const arrow::RecordBatch& batch) {
    require_sound(batch.ValidateFull());
    std::vector<std::shared_ptr<arrow::Array>> arrays;
    arrays.reserve(columns.size());
    for (const std::string& name : columns) arrays.push_back(batch.GetColumnByName(name));
    for (int64_t row = 0; row < batch.num_rows(); ++row) {
      for (size_t column = 0; column < columns.size(); ++column) {
        cells[column] = cell_at(arrays[column].get(), row, columns[column]);
        if (const auto* text = std::get_if<std::string_view>(&cells[column])) {
          resident += text->size();
        }
      }
      visit(cells);
      if (resident < kMostResidentBytes) continue;
      file.release_pages();
      resident = 0;
    }
  });
}

}  // namespace lockstep

#else

namespace lockstep {

void read_arrow_rows(const Path& /*path*/, const std::vector<std::string>& /*columns*/,
                     const ArrowRowVisitor& /*visit*/) {
  throw InputError("this build has no Arrow reader; build with -DLOCKSTEP_ARROW=ON");
}

}  // namespace lockstep

#endif
