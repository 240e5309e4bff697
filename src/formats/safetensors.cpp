#include "formats/safetensors.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>
#include <utility>

#include "base/encoding.h"
#include "base/error.h"
#include "base/json_text.h"
#include "formats/byte_cursor.h"
#include "formats/safetensors_header.h"

namespace lockstep {
namespace {

using nlohmann::json;

constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kLargestHeader = 100'000'000;  // The format's own limit.
constexpr std::string_view kMetadataKey = "__metadata__";

/// The file counts single 4-bit values, where ATen counts pairs.
constexpr at::ScalarType kPackedPair = at::kFloat4_e2m1fn_x2;

constexpr auto kDtypes = std::to_array<std::pair<std::string_view, at::ScalarType>>({
    {"F64", at::kDouble},
    {"F32", at::kFloat},
    {"F16", at::kHalf},
    {"BF16", at::kBFloat16},
    {"F8_E4M3", at::kFloat8_e4m3fn},
    {"F8_E5M2", at::kFloat8_e5m2},
    {"F8_E4M3FNUZ", at::kFloat8_e4m3fnuz},
    {"F8_E5M2FNUZ", at::kFloat8_e5m2fnuz},
    {"F8_E8M0", at::kFloat8_e8m0fnu},
    {"F4", kPackedPair},
    {"C64", at::kComplexFloat},
    {"I64", at::kLong},
    {"I32", at::kInt},
    {"I16", at::kShort},
    {"I8", at::kChar},
    {"U64", at::kUInt64},
    {"U32", at::kUInt32},
    {"U16", at::kUInt16},
    {"U8", at::kByte},
    {"BOOL", at::kBool},
});

/// A tensor and its byte range, counted from the end of the header.
struct Entry {
  TensorInfo info;
  int64_t begin = 0;
  int64_t end = 0;
};

int64_t byte_count(const TensorInfo& info) {
  auto bytes = static_cast<int64_t>(c10::elementSize(info.dtype));
  for (const int64_t size : info.shape) {
    // The strides of an empty tensor must not overflow either.
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) {
      throw InputError("tensor '{}' has the impossible shape {}", info.name, info.shape);
    }
  }
  return std::ranges::find(info.shape, 0) == info.shape.end() ? bytes : 0;
}

std::vector<int64_t> read_counts(const std::string& name, const json& fields, const char* key) {
  const auto is_count = [](const json& value) {
    return value.is_number_unsigned() &&
           std::cmp_less_equal(value.get<uint64_t>(), std::numeric_limits<int64_t>::max());
  };
  const auto list = fields.find(key);
  if (list == fields.end() || !list->is_array() || !std::ranges::all_of(*list, is_count)) {
    throw InputError("'{}' of tensor '{}' must be a list of whole numbers", key, name);
  }
  return list->get<std::vector<int64_t>>();
}

Entry read_entry(const std::string& name, const json& fields) {
  const auto dtype = fields.find("dtype");
  if (dtype == fields.end() || !dtype->is_string()) {
    throw InputError("tensor '{}' has no dtype", name);
  }
  TensorInfo info{.name = name,
                  .dtype = dtype_from_name(dtype->get<std::string>()),
                  .shape = read_counts(name, fields, "shape")};
  if (info.dtype == kPackedPair) {
    if (info.shape.empty() || info.shape.back() % 2 != 0) {
      throw InputError("F4 tensor '{}' has shape {}, whose last size is not even", name,
                       info.shape);
    }
    info.shape.back() /= 2;
  }
  const std::vector<int64_t> offsets = read_counts(name, fields, "data_offsets");
  if (offsets.size() != 2 || offsets[1] - offsets[0] != byte_count(info)) {
    throw InputError("tensor '{}' ({} {}) takes {} bytes, but its data_offsets are {}", name,
                     dtype_name(info.dtype), info.shape, byte_count(info), offsets);
  }
  return {.info = std::move(info), .begin = offsets[0], .end = offsets[1]};
}

std::span<const std::byte> header_of(std::span<const std::byte> file) {
  if (file.size() < kLengthBytes) {
    throw InputError("it has only {} bytes, so it is truncated; fetch it again", file.size());
  }
  const std::string_view text(reinterpret_cast<const char*>(file.data()), file.size());
  if (text.starts_with(kLfsPointerStart)) {
    throw InputError("it is a Git LFS pointer; fetch the real file with `git lfs pull`");
  }
  const auto length = number_at<uint64_t>(file, 0);
  if (length > kLargestHeader) {
    throw InputError("its header claims {} bytes, above the limit of {}; is it a safetensors file?",
                     length, kLargestHeader);
  }
  if (length > file.size() - kLengthBytes) {
    throw InputError("its header claims {} bytes but only {} follow, so it is truncated", length,
                     file.size() - kLengthBytes);
  }
  return file.subspan(kLengthBytes, length);
}

/// Sorted by position.
std::vector<Entry> read_entries(std::span<const std::byte> header) {
  const std::string_view text(reinterpret_cast<const char*>(header.data()), header.size());
  check_json_limits(text);
  const json table = json::parse(text, /*cb=*/nullptr, /*allow_exceptions=*/false);
  if (!table.is_object()) throw InputError("its header is not a JSON object");
  std::vector<Entry> entries;
  for (const auto& [name, fields] : table.items()) {
    if (name != kMetadataKey) entries.push_back(read_entry(name, fields));
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) {
    return std::tie(entry.begin, entry.end, entry.info.name);
  });
  return entries;
}

/// The format requires that each byte of data belong to exactly one tensor.
void check_coverage(const std::vector<Entry>& entries, int64_t data_bytes) {
  int64_t covered = 0;
  std::string_view previous;
  for (const Entry& entry : entries) {
    if (entry.begin < covered) {
      throw InputError("tensors '{}' and '{}' overlap", previous, entry.info.name);
    }
    if (entry.begin > covered) {
      throw InputError("the {} bytes before tensor '{}' belong to no tensor", entry.begin - covered,
                       entry.info.name);
    }
    covered = entry.end;
    previous = entry.info.name;
  }
  if (covered > data_bytes) {
    throw InputError("its tensors take {} bytes but only {} follow the header, so it is truncated",
                     covered, data_bytes);
  }
  if (covered < data_bytes) {
    throw InputError("its last {} bytes belong to no tensor", data_bytes - covered);
  }
}

/// Padded with spaces, so that the data starts on a multiple of eight bytes.
std::string write_header(const Path& path, const std::vector<TensorInfo>& tensors) {
  std::string header = fmt::format(R"({{"{}":{{"format":"pt"}})", kMetadataKey);
  std::set<std::string_view> names = {kMetadataKey};
  int64_t offset = 0;
  for (const TensorInfo& info : tensors) {
    if (!names.insert(info.name).second) {
      throw Error("cannot write {}: the name '{}' is used twice", path.string(), info.name);
    }
    std::vector<int64_t> shape = info.shape;
    if (info.dtype == kPackedPair && !shape.empty()) shape.back() *= 2;
    const int64_t begin = std::exchange(offset, offset + byte_count(info));
    header += fmt::format(R"(,{}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                          json(info.name).dump(), dtype_name(info.dtype), fmt::join(shape, ","),
                          begin, offset);
  }
  header += '}';
  header.resize((header.size() + kLengthBytes - 1) / kLengthBytes * kLengthBytes, ' ');
  if (header.size() > kLargestHeader) {
    throw Error("cannot write {}: {} tensors make a header above the format's limit of {} bytes",
                path.string(), tensors.size(), kLargestHeader);
  }
  return header;
}

}  // namespace

std::string safetensors_header(const Path& path, const std::vector<TensorInfo>& tensors) {
  const std::string table = write_header(path, tensors);
  return packed_bytes(uint64_t{table.size()}) + table;
}

std::string_view dtype_name(at::ScalarType dtype) {
  for (const auto& [name, known] : kDtypes) {
    if (known == dtype) return name;
  }
  throw Error("safetensors cannot hold the dtype {}", c10::toString(dtype));
}

at::ScalarType dtype_from_name(std::string_view name) {
  std::vector<std::string_view> names;
  for (const auto& [known, dtype] : kDtypes) {
    if (known == name) return dtype;
    names.push_back(known);
  }
  throw InputError("the dtype '{}' is not one of {}", name, fmt::join(names, ", "));
}

SafetensorsFile::SafetensorsFile(Path path) : file_(std::move(path)) {
  try {
    read_header();
  } catch (const InputError& error) {
    throw InputError("cannot read {}: {}", file_.path().string(), error.what());
  }
}

void SafetensorsFile::read_header() {
  const std::span<const std::byte> header = header_of(file_.bytes());
  const std::span<const std::byte> data = file_.bytes().subspan(kLengthBytes + header.size());
  std::vector<Entry> entries = read_entries(header);
  check_coverage(entries, std::ssize(data));
  for (Entry& entry : entries) {
    locations_[entry.info.name] = {.index = tensors_.size(),
                                   .bytes = data.subspan(entry.begin, entry.end - entry.begin)};
    tensors_.push_back(std::move(entry.info));
  }
}

at::Tensor SafetensorsFile::view(const std::string& name) const {
  const auto found = locations_.find(name);
  if (found == locations_.end()) throw InputError("{} has no tensor '{}'", path().string(), name);
  const auto& [index, bytes] = found->second;
  const TensorInfo& info = tensors_[index];
  if (bytes.empty()) return at::empty(info.shape, info.dtype);
  if (reinterpret_cast<uintptr_t>(bytes.data()) % c10::elementSize(info.dtype) == 0) {
    return at::from_blob(const_cast<std::byte*>(bytes.data()), info.shape, info.dtype);
  }
  at::Tensor aligned = at::empty(info.shape, info.dtype);
  std::memcpy(aligned.data_ptr(), bytes.data(), bytes.size());
  return aligned;
}

SafetensorsWriter::SafetensorsWriter(Path path, std::vector<TensorInfo> tensors)
    : path_(std::move(path)),
      tensors_(std::move(tensors)),
      header_(safetensors_header(path_, tensors_)),
      file_(path_) {
  write(std::as_bytes(std::span(header_)));
  skip_complete_tensors();
}

void SafetensorsWriter::append(const at::Tensor& next_elements) {
  const int64_t count = next_elements.numel();
  if (count == 0) return;
  if (current_ == tensors_.size()) {
    throw Error("cannot write {}: {} elements came after the last tensor", path_.string(), count);
  }
  const TensorInfo& info = tensors_[current_];
  const int64_t missing = c10::multiply_integers(info.shape) - elements_written_;
  if (next_elements.scalar_type() != info.dtype || count > missing) {
    throw Error("cannot write {}: tensor '{}' needs {} more elements of {}, but got {} of {}",
                path_.string(), info.name, missing, c10::toString(info.dtype), count,
                c10::toString(next_elements.scalar_type()));
  }
  const at::Tensor piece = next_elements.detach().cpu().contiguous();
  write({static_cast<const std::byte*>(piece.const_data_ptr()), piece.nbytes()});
  elements_written_ += count;
  skip_complete_tensors();
}

uint64_t SafetensorsWriter::finish() {
  if (current_ < tensors_.size()) {
    const TensorInfo& info = tensors_[current_];
    throw Error("cannot finish {}: tensor '{}' has only {} of its {} elements", path_.string(),
                info.name, elements_written_, c10::multiply_integers(info.shape));
  }
  file_.sync();
  return checksum_.value();
}

void SafetensorsWriter::write(std::span<const std::byte> bytes) {
  file_.write(bytes);
  checksum_.add(bytes);
}

void SafetensorsWriter::skip_complete_tensors() {
  while (current_ < tensors_.size() &&
         elements_written_ == c10::multiply_integers(tensors_[current_].shape)) {
    ++current_;
    elements_written_ = 0;
  }
}

}  // namespace lockstep
