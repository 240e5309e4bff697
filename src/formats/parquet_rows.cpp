#include "base/error.h"
#include "formats/tables.h"

#ifdef LOCKSTEP_ARROW

#include <arrow/array.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/properties.h>

#include <algorithm>

#include "formats/text_file.h"

namespace lockstep {
namespace {

constexpr int64_t kRowsInBatch = 256;

Json value_at(const arrow::Array& array, int64_t index);

template <typename Array>
Json scalar_at(const arrow::Array& array, int64_t index) {
  return static_cast<const Array&>(array).Value(index);
}

template <typename Array>
Json string_at(const arrow::Array& array, int64_t index) {
  const std::string_view text = static_cast<const Array&>(array).GetView(index);
  if (valid_utf8_prefix(text) < text.size()) throw InputError("its text is not UTF-8");
  return text;
}

template <typename Array>
Json list_at(const arrow::Array& array, int64_t index) {
  const auto& lists = static_cast<const Array&>(array);
  const arrow::Array& values = *lists.values();
  Json items = Json::array();
  for (int64_t item = 0; item < lists.value_length(index); ++item) {
    items.push_back(value_at(values, lists.value_offset(index) + item));
  }
  return items;
}

/// Leaves out null fields: every struct of a column has the fields that any of them needs.
Json object_at(const arrow::StructArray& array, int64_t index) {
  Json object = Json::object();
  for (int field = 0; field < array.num_fields(); ++field) {
    Json value = value_at(*array.field(field), index);
    if (!value.is_null()) object[array.type()->field(field)->name()] = std::move(value);
  }
  return object;
}

Json value_at(const arrow::Array& array, int64_t index) {
  if (array.IsNull(index)) return nullptr;
  using Type = arrow::Type;
  switch (array.type_id()) {
    case Type::BOOL: return scalar_at<arrow::BooleanArray>(array, index);
    case Type::INT8: return scalar_at<arrow::Int8Array>(array, index);
    case Type::INT16: return scalar_at<arrow::Int16Array>(array, index);
    case Type::INT32: return scalar_at<arrow::Int32Array>(array, index);
    case Type::INT64: return scalar_at<arrow::Int64Array>(array, index);
    case Type::UINT8: return scalar_at<arrow::UInt8Array>(array, index);
    case Type::UINT16: return scalar_at<arrow::UInt16Array>(array, index);
    case Type::UINT32: return scalar_at<arrow::UInt32Array>(array, index);
    case Type::UINT64: return scalar_at<arrow::UInt64Array>(array, index);
    case Type::FLOAT: return scalar_at<arrow::FloatArray>(array, index);
    case Type::DOUBLE: return scalar_at<arrow::DoubleArray>(array, index);
    case Type::STRING:
    case Type::BINARY: return string_at<arrow::BinaryArray>(array, index);
    case Type::LARGE_STRING:
    case Type::LARGE_BINARY: return string_at<arrow::LargeBinaryArray>(array, index);
    case Type::STRING_VIEW: return string_at<arrow::StringViewArray>(array, index);
    case Type::LIST: return list_at<arrow::ListArray>(array, index);
    case Type::LARGE_LIST: return list_at<arrow::LargeListArray>(array, index);
    case Type::FIXED_SIZE_LIST: return list_at<arrow::FixedSizeListArray>(array, index);
    case Type::STRUCT: return object_at(static_cast<const arrow::StructArray&>(array), index);
    case Type::DICTIONARY: {
      const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
      return value_at(*coded.dictionary(), coded.GetValueIndex(index));
    }
    default: throw InputError("values of type {} cannot be used", array.type()->ToString());
  }
}

void check(const arrow::Status& status, const Path& path) {
  if (!status.ok()) throw InputError("cannot read {}: {}", path.string(), status.message());
}

template <typename Value>
Value checked(arrow::Result<Value> result, const Path& path) {
  check(result.status(), path);
  return std::move(result).ValueUnsafe();
}

std::unique_ptr<parquet::arrow::FileReader> open_reader(const Path& path) {
  parquet::ReaderProperties file_properties;
  file_properties.enable_buffered_stream();
  parquet::ArrowReaderProperties properties;
  properties.set_batch_size(kRowsInBatch);
  properties.set_pre_buffer(false);
  properties.set_arrow_extensions_enabled(false);
  parquet::arrow::FileReaderBuilder builder;
  check(builder.OpenFile(path, /*memory_map=*/false, file_properties), path);
  return checked(builder.properties(properties)->Build(), path);
}

void collect_leaves(const parquet::arrow::SchemaField& field, std::vector<int>& leaves) {
  if (field.is_leaf()) leaves.push_back(field.column_index);
  for (const auto& child : field.children) collect_leaves(child, leaves);
}

}  // namespace

void read_parquet_rows(const Path& path, const std::vector<std::string>& columns,
                       const RowVisitor& visit) {
  const auto reader = open_reader(path);
  Json row = Json::object();
  std::vector<int> leaves;
  for (const auto& column : reader->manifest().schema_fields) {
    const std::string& name = column.field->name();
    row[name] = nullptr;
    if (std::ranges::find(columns, name) != columns.end()) collect_leaves(column, leaves);
  }
  int64_t number = 0;
  for (int group = 0; group < reader->num_row_groups(); ++group) {
    const auto batches = checked(reader->GetRecordBatchReader({group}, leaves), path);
    while (const auto batch = checked(batches->Next(), path)) {
      for (int64_t index = 0; index < batch->num_rows(); ++index) {
        ++number;
        for (int column = 0; column < batch->num_columns(); ++column) {
          const std::string& name = batch->column_name(column);
          try {
            row[name] = value_at(*batch->column(column), index);
          } catch (const InputError& error) {
            throw InputError("{}:{}: `{}`: {}", path.string(), number, name, error.what());
          }
        }
        visit(row, number);
      }
    }
  }
}

}  // namespace lockstep

#else

namespace lockstep {

void read_parquet_rows(const Path& path, const std::vector<std::string>& /*columns*/,
                       const RowVisitor& /*visit*/) {
  throw InputError(
      "cannot read {}: this build has no Parquet reader; build with -DLOCKSTEP_ARROW=ON, or "
      "convert the file to JSON Lines",
      path.string());
}

}  // namespace lockstep

#endif
