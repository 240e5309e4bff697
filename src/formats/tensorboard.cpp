#include "formats/tensorboard.h"

#include <fmt/format.h>
#include <unistd.h>

#include <bit>
#include <chrono>
#include <string>

#include "formats/byte_cursor.h"

namespace lockstep {
namespace {

// Field numbers in TensorBoard's event.proto and summary.proto.
constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
constexpr int kValueNumber = 2;

enum class Wire : uint8_t { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

std::string varint(uint64_t number) {
  constexpr uint64_t kMore = 0x80;
  std::string bytes;
  for (; number >= kMore; number /= kMore) bytes += static_cast<char>(number | kMore);
  return bytes + static_cast<char>(number);
}

std::string field(int number, Wire wire, std::string_view payload) {
  std::string bytes = varint((number << 3) | static_cast<int>(wire));
  if (wire == Wire::delimited) bytes += varint(payload.size());
  return bytes.append(payload);
}

/// CRC-32C, then rotated and offset as TFRecord stores it.
uint32_t masked_crc(std::string_view bytes) {
  constexpr uint32_t kPolynomial = 0x82f63b78;
  constexpr uint32_t kMaskOffset = 0xa282ead8;
  constexpr int kMaskRotation = 15;
  uint32_t crc = ~uint32_t{0};
  for (const char byte : bytes) {
    crc ^= static_cast<uint8_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? kPolynomial : 0);
  }
  return std::rotr(~crc, kMaskRotation) + kMaskOffset;
}

double seconds_since_epoch() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// One framed event that has `content` as its only other field.
std::string record(int64_t step, const std::string& content) {
  const std::string event =
      field(kEventWallTime, Wire::fixed64, packed_bytes(seconds_since_epoch())) +
      field(kEventStep, Wire::varint, varint(step)) + content;
  const std::string length = packed_bytes(uint64_t{event.size()});
  return length + packed_bytes(masked_crc(length)) + event + packed_bytes(masked_crc(event));
}

}  // namespace

// TensorBoard reads a folder's files in the order of their names.
EventFile::EventFile(const Path& folder)
    : file_(folder /
            fmt::format("events.out.tfevents.{:.6f}.{}", seconds_since_epoch(), getpid())) {
  file_.write(record(0, field(kEventFileVersion, Wire::delimited, "brain.Event:2")));
}

void EventFile::add_scalar(std::string_view tag, int64_t step, double value) {
  const std::string scalar =
      field(kValueTag, Wire::delimited, tag) +
      field(kValueNumber, Wire::fixed32, packed_bytes(static_cast<float>(value)));
  const std::string summary = field(kSummaryValue, Wire::delimited, scalar);
  file_.write(record(step, field(kEventSummary, Wire::delimited, summary)));
}

}  // namespace lockstep
