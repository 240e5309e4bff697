#include "formats/npy.h"

#include <fmt/ranges.h>

#include <charconv>

#include "base/error.h"
#include "formats/byte_cursor.h"

namespace lockstep {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr size_t kMostNpyDimensions = 32;

/// What follows `'name':` in the header, which is a Python dictionary.
std::string_view npy_field(std::string_view header, std::string_view name) {
  const size_t key = header.find(fmt::format("'{}'", name));
  const size_t value =
      key == std::string_view::npos ? key : header.find_first_not_of(": ", key + name.size() + 2);
  if (value == std::string_view::npos) throw InputError("its .npy header has no `{}`", name);
  return header.substr(value);
}

std::string_view enclosed(std::string_view text, char opening, char closing) {
  const size_t end = text.find(closing, 1);
  if (!text.starts_with(opening) || end == std::string_view::npos) {
    throw InputError("its .npy header does not describe an array of numbers");
  }
  return text.substr(1, end - 1);
}

std::vector<int64_t> parse_npy_shape(std::string_view sizes) {
  std::vector<int64_t> shape;
  for (size_t next = 0; (next = sizes.find_first_not_of(", ", next)) != std::string_view::npos;) {
    int64_t size = 0;
    const auto [rest, fault] = std::from_chars(&sizes[next], sizes.data() + sizes.size(), size);
    if (fault != std::errc() || size < 0 || shape.size() == kMostNpyDimensions) {
      throw InputError("its .npy header has no readable shape");
    }
    shape.push_back(size);
    next = rest - sizes.data();
  }
  return shape;
}

uint64_t npy_data_bytes(const NpyArray& array) {
  const std::string& dtype = array.dtype;
  if (dtype.size() != 3 || std::string_view("1248").find(dtype[2]) == std::string_view::npos ||
      std::string_view("biuf").find(dtype[1]) == std::string_view::npos) {
    throw InputError("it holds {:.16}, which is no type of number", dtype);
  }
  uint64_t bytes = dtype[2] - '0';
  for (const int64_t size : array.shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) {
      throw InputError("its shape {} is impossibly large", array.shape);
    }
  }
  return bytes;
}

}  // namespace

NpyArray parse_npy(std::string_view file) {
  if (!file.starts_with(kNpyMagic)) throw InputError("it is not a .npy file");
  ByteCursor cursor(std::as_bytes(std::span(file)), kNpyMagic.size());
  const auto version = cursor.number<uint8_t>();
  cursor.take(1);
  if (version < 1 || version > 3) throw InputError("its .npy version, {}, is unknown", version);
  const std::string_view header =
      cursor.text(version == 1 ? cursor.number<uint16_t>() : cursor.number<uint32_t>());
  if (!npy_field(header, "fortran_order").starts_with("False")) {
    throw InputError("it is in Fortran order; save numpy.ascontiguousarray of it");
  }
  NpyArray array{.dtype = std::string(enclosed(npy_field(header, "descr"), '\'', '\'')),
                 .shape = parse_npy_shape(enclosed(npy_field(header, "shape"), '(', ')'))};
  if (const uint64_t bytes = npy_data_bytes(array); bytes != cursor.remaining()) {
    throw InputError("its shape {} takes {} bytes, but it has {}", array.shape, bytes,
                     cursor.remaining());
  }
  array.data = cursor.text(cursor.remaining());
  return array;
}

std::string to_npy(const NpyArray& array) {
  constexpr size_t kAlignment = 64;
  constexpr size_t kBytesBeforeHeader = 10;
  std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}", array.dtype,
                  fmt::join(array.shape, ", "), array.shape.size() == 1 ? "," : "");
  header.append(kAlignment - 1 - ((kBytesBeforeHeader + header.size()) % kAlignment), ' ');
  header += '\n';
  const std::string version_and_length =
      packed_bytes(uint8_t{1}, uint8_t{0}, static_cast<uint16_t>(header.size()));
  return fmt::format("{}{}{}{}", kNpyMagic, version_and_length, header, array.data);
}

}  // namespace lockstep
