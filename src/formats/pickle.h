#pragma once

#include <nlohmann/json.hpp>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Python's pickles, read as data. Nothing is imported or called: where a pickle asks for a call, it
// gets a record of the callable's name, the arguments and the state. Faults throw InputError.

namespace lockstep {

struct PickleNode {
  enum class Kind : uint8_t {
    none,
    flag,
    integer,
    real,
    text,
    bytes,  ///< Also an integer of more than 64 bits.
    list,   ///< Also a tuple or a set.
    dict,
    global,
    record,
    reference,  ///< A persistent id: a list that names something outside the pickle.
  };

  Kind kind = Kind::none;
  uint8_t depth = 0;
  int64_t number = 0;  ///< A real number's bits.
  std::string_view text;
  /// Other nodes. A dict has keys and values in turn, and a global its module and name. A record
  /// has its callable, arguments and state, and then what was put into it.
  std::vector<uint32_t> items;
};

/// A value that is valid while its Pickle lives. Asking it for what it is not throws.
class PickleValue {
 public:
  using Kind = PickleNode::Kind;

  PickleValue(const PickleNode* nodes, uint32_t index) : nodes_(nodes), index_(index) {}

  Kind kind() const { return node().kind; }
  int64_t integer() const;
  std::string_view text() const;

  /// Of a list or a reference.
  std::vector<PickleValue> items() const;
  PickleValue item(size_t index) const;
  /// Of a tuple or a torch.Size. None may be negative.
  std::vector<int64_t> sizes() const;

  /// "module.name" of a global, or of a record's callable; else empty.
  std::string name() const;
  PickleValue arguments() const;
  PickleValue state() const;

  /// The keys and values of a dict or OrderedDict, or an object's attributes.
  std::vector<std::pair<PickleValue, PickleValue>> pairs() const;
  /// The same, where every key must be text.
  std::vector<std::pair<std::string_view, PickleValue>> entries() const;
  std::optional<PickleValue> find(std::string_view key) const;
  PickleValue at(std::string_view key) const;

  /// Itself and all that it holds, each once.
  std::vector<PickleValue> reachable() const;

  /// A scalar, or a list of them; else null.
  nlohmann::ordered_json plain() const;

 private:
  const PickleNode& node() const { return nodes_[index_]; }
  const PickleNode& node_of(Kind wanted) const;
  nlohmann::ordered_json scalar() const;

  const PickleNode* nodes_;
  uint32_t index_;
};

struct PickleLimits {
  int64_t bytes = int64_t{2} << 30;
  int64_t steps = 200'000'000;  ///< Opcodes.
  int64_t values = 40'000'000;
  uint8_t depth = 100;
};

/// A pickle of protocol 2 to 5. Its texts point into `bytes`, which must outlive it.
class Pickle {
 public:
  explicit Pickle(std::span<const std::byte> bytes, const PickleLimits& limits = {});

  PickleValue root() const { return {nodes_.data(), root_}; }

 private:
  std::vector<PickleNode> nodes_;
  uint32_t root_ = 0;
};

}  // namespace lockstep
