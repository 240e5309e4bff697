#include "formats/torch_archive.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/error.h"

namespace lockstep {
namespace {

struct TorchDtype {
  at::ScalarType dtype;
  std::string_view name;
  std::string_view storage;  ///< Newer dtypes have no class of their own.
};

constexpr std::string_view kUntypedStorage = "torch.storage.UntypedStorage";
constexpr std::string_view kRebuildTyped = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildUntyped = "torch._utils._rebuild_tensor_v3";

constexpr auto kTorchDtypes = std::to_array<TorchDtype>({
    {at::kDouble, "torch.float64", "torch.DoubleStorage"},
    {at::kFloat, "torch.float32", "torch.FloatStorage"},
    {at::kHalf, "torch.float16", "torch.HalfStorage"},
    {at::kBFloat16, "torch.bfloat16", "torch.BFloat16Storage"},
    {at::kLong, "torch.int64", "torch.LongStorage"},
    {at::kInt, "torch.int32", "torch.IntStorage"},
    {at::kShort, "torch.int16", "torch.ShortStorage"},
    {at::kChar, "torch.int8", "torch.CharStorage"},
    {at::kByte, "torch.uint8", "torch.ByteStorage"},
    {at::kBool, "torch.bool", "torch.BoolStorage"},
    {at::kComplexFloat, "torch.complex64", "torch.ComplexFloatStorage"},
    {at::kUInt16, "torch.uint16", kUntypedStorage},
    {at::kUInt32, "torch.uint32", kUntypedStorage},
    {at::kUInt64, "torch.uint64", kUntypedStorage},
    {at::kFloat8_e4m3fn, "torch.float8_e4m3fn", kUntypedStorage},
    {at::kFloat8_e5m2, "torch.float8_e5m2", kUntypedStorage},
    {at::kFloat8_e4m3fnuz, "torch.float8_e4m3fnuz", kUntypedStorage},
    {at::kFloat8_e5m2fnuz, "torch.float8_e5m2fnuz", kUntypedStorage},
    {at::kFloat8_e8m0fnu, "torch.float8_e8m0fnu", kUntypedStorage},
    {at::kFloat4_e2m1fn_x2, "torch.float4_e2m1fn_x2", kUntypedStorage},
});

const TorchDtype& torch_dtype(at::ScalarType dtype) {
  const auto* found = std::ranges::find(kTorchDtypes, dtype, &TorchDtype::dtype);
  if (found != kTorchDtypes.end()) return *found;
  throw Error("a PyTorch archive cannot hold the dtype {}", c10::toString(dtype));
}

std::map<std::string, ZipMember> archive_members(std::span<const std::byte> bytes) {
  std::map<std::string, ZipMember> members;
  for (const auto& [name, member] : read_zip(bytes)) {
    members[name.substr(name.find('/') + 1)] = member;
  }
  if (const auto order = members.find("byteorder"); order != members.end()) {
    if (!std::ranges::equal(order->second.bytes, std::as_bytes(std::span("little", 6)))) {
      throw InputError("its numbers are not little-endian");
    }
  }
  return members;
}

const ZipMember& archive_member(const std::map<std::string, ZipMember>& members,
                                const std::string& name) {
  const auto found = members.find(name);
  if (found == members.end()) throw InputError("its zip archive lacks the member '{}'", name);
  return found->second;
}

std::span<const std::byte> verified_pickle(const std::map<std::string, ZipMember>& members) {
  const auto& [bytes, crc] = archive_member(members, "data.pkl");
  if (crc != 0 && zip_crc(bytes) != crc) throw InputError("its pickle does not match its CRC");
  return bytes;
}

/// The arguments that rebuild the plain tensor inside a Parameter, or one with attributes.
std::optional<PickleValue> rebuild_arguments(const PickleValue& value) {
  if (value.kind() != PickleValue::Kind::record) return std::nullopt;
  const bool is_parameter = value.name().starts_with("torch._utils._rebuild_parameter");
  const PickleValue tensor = is_parameter ? value.arguments().item(0) : value;
  const bool has_attributes = tensor.name() == "torch._tensor._rebuild_from_type_v2";
  const std::string function = (has_attributes ? tensor.arguments().item(0) : tensor).name();
  if (function != kRebuildTyped && function != kRebuildUntyped) return std::nullopt;
  return has_attributes ? tensor.arguments().item(2) : tensor.arguments();
}

void require_inside_storage(const ArchivedTensor& tensor) {
  const auto capacity =
      static_cast<int64_t>(tensor.storage.bytes.size() / c10::elementSize(tensor.dtype));
  bool fits = tensor.offset >= 0 && tensor.strides.size() == tensor.shape.size();
  if (fits && checked_elements(tensor.shape) == 0) return;
  int64_t last = tensor.offset;
  for (size_t axis = 0; fits && axis < tensor.shape.size(); ++axis) {
    int64_t reach = 0;
    fits = !__builtin_mul_overflow(tensor.shape[axis] - 1, tensor.strides[axis], &reach) &&
           !__builtin_add_overflow(last, reach, &last);
  }
  if (fits && last < capacity) return;
  throw InputError("a tensor of shape {}, strides {} and offset {} has a storage of {} elements",
                   tensor.shape, tensor.strides, tensor.offset, capacity);
}

/// How many elements in a row lie side by side in the storage.
int64_t adjacent_elements(const ArchivedTensor& tensor) {
  int64_t run = 1;
  for (size_t axis = tensor.shape.size(); axis-- > 0;) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != run) break;
    run *= tensor.shape[axis];
  }
  return run;
}

int64_t place_in_storage(const ArchivedTensor& tensor, int64_t element) {
  int64_t place = tensor.offset;
  for (size_t axis = tensor.shape.size(); axis-- > 0;) {
    place += element % tensor.shape[axis] * tensor.strides[axis];
    element /= tensor.shape[axis];
  }
  return place;
}

}  // namespace

at::ScalarType dtype_from_torch_name(const std::string& name) {
  for (const TorchDtype& known : kTorchDtypes) {
    if (known.name == name || known.storage == name) return known.dtype;
  }
  throw InputError("'{}' is not a dtype that Lockstep knows", name);
}

std::string torch_name(at::ScalarType dtype) { return std::string(torch_dtype(dtype).name); }

int64_t checked_elements(const std::vector<int64_t>& shape) {
  constexpr int64_t kMostElements = int64_t{1} << 48;
  int64_t bound = 1;
  for (const int64_t size : shape) {
    if (size > kMostElements / bound) throw InputError("the shape {} is impossible", shape);
    bound *= std::max<int64_t>(size, 1);
  }
  return c10::multiply_integers(shape);
}

// Archives lie back to back in a .distcp file, so their data need not be aligned: it is copied as
// bytes, and ATen sees only the copy.
void ArchivedTensor::read(int64_t width, const Box& box, const at::Tensor& into) const {
  if (box.elements() == 0) return;
  const bool is_direct = into.is_cpu() && into.is_contiguous() && into.scalar_type() == dtype;
  const at::Tensor copy = is_direct ? into : at::empty(into.sizes(), dtype);
  const auto element_bytes = static_cast<int64_t>(c10::elementSize(dtype));
  const int64_t adjacent = adjacent_elements(*this);
  auto* next = static_cast<std::byte*>(copy.data_ptr());
  const auto copy_run = [&](int64_t begin, int64_t end) {
    while (begin < end) {
      const int64_t count = std::min(end - begin, adjacent - (begin % adjacent));
      const int64_t place = place_in_storage(*this, begin);
      std::memcpy(next, storage.bytes.data() + (place * element_bytes), count * element_bytes);
      next += count * element_bytes;
      begin += count;
    }
  };
  if (box.columns.size() == width) {
    copy_run(box.rows.begin * width, box.rows.end * width);
  } else {
    for (int64_t row = box.rows.begin; row < box.rows.end; ++row) {
      copy_run((row * width) + box.columns.begin, (row * width) + box.columns.end);
    }
  }
  if (!is_direct) into.copy_(copy);
}

bool is_pickled_tensor(const PickleValue& value) { return rebuild_arguments(value).has_value(); }

TorchArchive::TorchArchive(std::span<const std::byte> bytes)
    : members_(archive_members(bytes)), pickle_(verified_pickle(members_)) {}

ArchivedTensor TorchArchive::tensor(const PickleValue& value) const {
  const std::optional<PickleValue> arguments = rebuild_arguments(value);
  if (!arguments) throw InputError("its pickle has no plain tensor where one belongs");
  // ("storage", class, member, device, size)
  const PickleValue id = arguments->item(0);
  const std::string type = id.item(1).name();
  ArchivedTensor tensor{
      .dtype = dtype_from_torch_name(type == kUntypedStorage ? arguments->item(6).name() : type),
      .shape = arguments->item(2).sizes(),
      .strides = arguments->item(3).sizes(),
      .offset = arguments->item(1).integer(),
      .storage = archive_member(members_, fmt::format("data/{}", id.item(2).text()))};
  require_inside_storage(tensor);
  return tensor;
}

pickled::Value pickled_tensor(int64_t storage, at::ScalarType dtype,
                              const std::vector<int64_t>& shape) {
  const TorchDtype& type = torch_dtype(dtype);
  const bool is_untyped = type.storage == kUntypedStorage;
  std::vector<int64_t> strides(shape.size());
  int64_t size = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = std::exchange(size, size * shape[axis]);
  }
  if (is_untyped) size *= static_cast<int64_t>(c10::elementSize(dtype));
  const pickled::Value id = pickled::tuple({pickled::text("storage"), pickled::global(type.storage),
                                            pickled::text(std::to_string(storage)),
                                            pickled::text("cpu"), pickled::integer(size)});
  // The last two say that it needs no gradient, and has no hooks.
  std::vector<pickled::Value> arguments{
      pickled::reference(id),   pickled::integer(0),
      pickled::integers(shape), pickled::integers(strides),
      pickled::flag(false),     pickled::call("collections.OrderedDict", {})};
  if (is_untyped) arguments.push_back(pickled::global(type.name));
  return pickled::call(is_untyped ? kRebuildUntyped : kRebuildTyped, arguments);
}

TorchArchiveWriter::TorchArchiveWriter(OutputFile& file, const pickled::Value& root) : zip_(file) {
  write_member("data.pkl", pickled::dump(root));
  write_member("byteorder", "little");
  write_member("version", "3\n");
}

void TorchArchiveWriter::write_member(std::string_view name, std::string_view content) {
  zip_.begin_member(fmt::format("archive/{}", name));
  zip_.write(std::as_bytes(std::span(content)));
}

void TorchArchiveWriter::begin_storage() {
  zip_.begin_member(fmt::format("archive/data/{}", storages_++));
}

void TorchArchiveWriter::append(const at::Tensor& next_elements) {
  zip_.write(
      {static_cast<const std::byte*>(next_elements.const_data_ptr()), next_elements.nbytes()});
}

}  // namespace lockstep
