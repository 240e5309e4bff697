#include "formats/pickle_writer.h"

#include <fmt/format.h>

#include <bit>

#include "formats/byte_cursor.h"
#include "formats/pickle_opcodes.h"

namespace lockstep::pickled {
namespace {

std::string marked(const std::vector<Value>& items, Opcode closing) {
  std::string opcodes = packed_bytes(Opcode::mark);
  for (const Value& item : items) opcodes += item.opcodes;
  return opcodes + packed_bytes(closing);
}

Value scalar(const nlohmann::ordered_json& value) {
  if (value.is_boolean()) return flag(value.get<bool>());
  if (value.is_number_integer()) return integer(value.get<int64_t>());
  if (value.is_string()) return text(value.get<std::string>());
  if (!value.is_number()) return none();
  const auto bits = std::bit_cast<uint64_t>(value.get<double>());
  return {packed_bytes(Opcode::binfloat, __builtin_bswap64(bits))};
}

}  // namespace

Value none() { return {packed_bytes(Opcode::none)}; }

Value flag(bool value) { return {packed_bytes(value ? Opcode::newtrue : Opcode::newfalse)}; }

Value integer(int64_t number) {
  if (std::in_range<int32_t>(number)) {
    return {packed_bytes(Opcode::binint, static_cast<int32_t>(number))};
  }
  return {packed_bytes(Opcode::long1, uint8_t{sizeof number}, number)};
}

Value text(std::string_view value) {
  return {packed_bytes(Opcode::binunicode, static_cast<uint32_t>(value.size())).append(value)};
}

Value plain(const nlohmann::ordered_json& value) {
  if (!value.is_array()) return scalar(value);
  std::vector<Value> items;
  for (const nlohmann::ordered_json& item : value) items.push_back(scalar(item));
  return list(items);
}

Value tuple(const std::vector<Value>& items) { return {marked(items, Opcode::tuple)}; }

Value integers(const std::vector<int64_t>& numbers) {
  std::vector<Value> items;
  items.reserve(numbers.size());
  for (const int64_t number : numbers) items.push_back(integer(number));
  return tuple(items);
}

Value list(const std::vector<Value>& items) {
  return {packed_bytes(Opcode::empty_list) + marked(items, Opcode::appends)};
}

Value dict(const Entries& entries) {
  std::string opcodes = packed_bytes(Opcode::empty_dict, Opcode::mark);
  for (const auto& [key, value] : entries) opcodes.append(key.opcodes).append(value.opcodes);
  return {std::move(opcodes) + packed_bytes(Opcode::setitems)};
}

Value global(std::string_view name) {
  const size_t dot = name.rfind('.');
  return {packed_bytes(Opcode::global) +
          fmt::format("{}\n{}\n", name.substr(0, dot), name.substr(dot + 1))};
}

Value call(std::string_view function, const std::vector<Value>& arguments) {
  return {global(function).opcodes + tuple(arguments).opcodes + packed_bytes(Opcode::reduce)};
}

Value object(std::string_view type, const Value& state) {
  return {global(type).opcodes + packed_bytes(Opcode::empty_tuple, Opcode::newobj) + state.opcodes +
          packed_bytes(Opcode::build)};
}

Value reference(const Value& id) { return {id.opcodes + packed_bytes(Opcode::binpersid)}; }

std::string dump(const Value& root) {
  return packed_bytes(Opcode::proto, uint8_t{2}) + root.opcodes + packed_bytes(Opcode::stop);
}

}  // namespace lockstep::pickled
