#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "base/error.h"
#include "formats/byte_cursor.h"
#include "formats/pickle.h"
#include "formats/pickle_opcodes.h"

namespace lockstep {
namespace {

/// Pickle's stack machine. Values refer to each other by number, so nothing here recurses.
class PickleMachine {
 public:
  PickleMachine(std::span<const std::byte> bytes, const PickleLimits& limits,
                std::vector<PickleNode>& nodes)
      : input_(bytes), limits_(limits), nodes_(nodes) {
    nodes_.emplace_back();
  }

  /// Returns the root.
  uint32_t run() {
    for (int64_t step = 0; step < limits_.steps; ++step) {
      const auto opcode = static_cast<Opcode>(input_.number<uint8_t>());
      if (opcode == Opcode::stop) return pop();
      if (read_scalar(opcode) || read_container(opcode) || read_record(opcode) ||
          read_control(opcode)) {
        continue;
      }
      throw InputError("byte {} is {:#04x}, which is no opcode of pickle's protocols 2 to 5",
                       input_.position() - 1, static_cast<int>(opcode));
    }
    throw InputError("its pickle passes the limit of {} opcodes", limits_.steps);
  }

 private:
  using Kind = PickleNode::Kind;
  using Items = std::vector<uint32_t>;

  static constexpr uint32_t kNone = 0;

  bool read_scalar(Opcode opcode) {
    switch (opcode) {
      case Opcode::none: stack_.push_back(kNone); break;
      case Opcode::newtrue: push({.kind = Kind::flag, .number = 1}); break;
      case Opcode::newfalse: push({.kind = Kind::flag}); break;
      case Opcode::binint: push_integer(input_.number<int32_t>()); break;
      case Opcode::binint1: push_integer(input_.number<uint8_t>()); break;
      case Opcode::binint2: push_integer(input_.number<uint16_t>()); break;
      case Opcode::long1: push_long(counted<uint8_t>()); break;
      case Opcode::long4: push_long(counted<uint32_t>()); break;
      case Opcode::binfloat:
        push({.kind = Kind::real,
              .number = static_cast<int64_t>(__builtin_bswap64(input_.number<uint64_t>()))});
        break;
      case Opcode::short_binstring:
      case Opcode::short_binunicode: push({.kind = Kind::text, .text = counted<uint8_t>()}); break;
      case Opcode::binstring:
      case Opcode::binunicode: push({.kind = Kind::text, .text = counted<uint32_t>()}); break;
      case Opcode::binunicode8: push({.kind = Kind::text, .text = counted<uint64_t>()}); break;
      case Opcode::short_binbytes: push({.kind = Kind::bytes, .text = counted<uint8_t>()}); break;
      case Opcode::binbytes: push({.kind = Kind::bytes, .text = counted<uint32_t>()}); break;
      case Opcode::binbytes8:
      case Opcode::bytearray8: push({.kind = Kind::bytes, .text = counted<uint64_t>()}); break;
      default: return false;
    }
    return true;
  }

  bool read_container(Opcode opcode) {
    switch (opcode) {
      case Opcode::empty_tuple:
      case Opcode::empty_list:
      case Opcode::empty_set: push({.kind = Kind::list}); break;
      case Opcode::empty_dict: push({.kind = Kind::dict}); break;
      case Opcode::tuple1: push_holder(Kind::list, pop_last(1)); break;
      case Opcode::tuple2: push_holder(Kind::list, pop_last(2)); break;
      case Opcode::tuple3: push_holder(Kind::list, pop_last(3)); break;
      case Opcode::tuple:
      case Opcode::frozenset: push_holder(Kind::list, pop_marked()); break;
      case Opcode::append: extend(Kind::list, pop_last(1)); break;
      case Opcode::appends:
      case Opcode::additems: extend(Kind::list, pop_marked()); break;
      case Opcode::setitem: extend(Kind::dict, pop_last(2)); break;
      case Opcode::setitems: extend(Kind::dict, pop_marked()); break;
      default: return false;
    }
    return true;
  }

  bool read_record(Opcode opcode) {
    switch (opcode) {
      case Opcode::global:
        push({.kind = Kind::text, .text = line()});
        push({.kind = Kind::text, .text = line()});
        [[fallthrough]];
      case Opcode::stack_global: push_holder(Kind::global, pop_last(2)); break;
      case Opcode::newobj_ex: pop(); [[fallthrough]];
      case Opcode::newobj:
      case Opcode::reduce:
        stack_.push_back(kNone);
        push_holder(Kind::record, pop_last(3));
        break;
      case Opcode::build: set_state(pop()); break;
      case Opcode::binpersid: push_holder(Kind::reference, pop_last(1)); break;
      default: return false;
    }
    return true;
  }

  bool read_control(Opcode opcode) {
    switch (opcode) {
      case Opcode::proto: input_.take(1); break;
      case Opcode::frame: input_.take(sizeof(uint64_t)); break;
      case Opcode::mark:
        require_depth(marks_.size() + 1);
        marks_.push_back(stack_.size());
        break;
      case Opcode::pop: pop(); break;
      case Opcode::pop_mark: pop_marked(); break;
      case Opcode::dup: stack_.push_back(top()); break;
      case Opcode::binput: remember(input_.number<uint8_t>()); break;
      case Opcode::long_binput: remember(input_.number<uint32_t>()); break;
      case Opcode::memoize: remember(memo_.size()); break;
      case Opcode::binget: recall(input_.number<uint8_t>()); break;
      case Opcode::long_binget: recall(input_.number<uint32_t>()); break;
      default: return false;
    }
    return true;
  }

  template <typename Length>
  std::string_view counted() {
    return input_.text(input_.number<Length>());
  }

  std::string_view line() {
    const char* start = input_.text(0).data();
    size_t length = 0;
    while (input_.number<char>() != '\n') ++length;
    return {start, length};
  }

  void push(PickleNode node) {
    require_room(nodes_.size());
    stack_.push_back(nodes_.size());
    nodes_.push_back(std::move(node));
  }

  void push_integer(int64_t number) { push({.kind = Kind::integer, .number = number}); }

  void push_long(std::string_view bytes) {
    if (bytes.size() > sizeof(int64_t)) return push({.kind = Kind::bytes, .text = bytes});
    int64_t number = !bytes.empty() && (bytes.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&number, bytes.data(), bytes.size());
    push_integer(number);
  }

  void push_holder(Kind kind, const Items& items) {
    push({.kind = kind});
    add_to(nodes_.back(), items);
  }

  void extend(Kind kind, const Items& items) {
    PickleNode& holder = nodes_[top()];
    const bool lacks_value = kind == Kind::dict && items.size() % 2 != 0;
    if ((holder.kind != kind && holder.kind != Kind::record) || lacks_value) throw malformed();
    add_to(holder, items);
  }

  void add_to(PickleNode& holder, const Items& items) {
    for (const uint32_t item : items) nest(holder, item);
    holder.items.insert(holder.items.end(), items.begin(), items.end());
  }

  void set_state(uint32_t state) {
    PickleNode& record = nodes_[top()];
    if (record.kind != Kind::record) throw malformed();
    nest(record, state);
    record.items[2] = state;
  }

  void nest(PickleNode& holder, uint32_t item) {
    const int depth = nodes_[item].depth + 1;
    require_depth(depth);
    holder.depth = std::max<int>(holder.depth, depth);
  }

  void remember(uint32_t key) {
    require_room(memo_.size());
    memo_[key] = top();
  }

  void recall(uint32_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) throw malformed();
    stack_.push_back(found->second);
  }

  uint32_t top() const {
    if (stack_.empty()) throw malformed();
    return stack_.back();
  }

  uint32_t pop() { return pop_last(1).front(); }

  Items pop_last(size_t count) {
    if (count > stack_.size()) throw malformed();
    Items items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Items pop_marked() {
    if (marks_.empty() || marks_.back() > stack_.size()) throw malformed();
    const size_t mark = marks_.back();
    marks_.pop_back();
    return pop_last(stack_.size() - mark);
  }

  void require_depth(size_t depth) const {
    if (depth <= limits_.depth) return;
    throw InputError("its pickle nests deeper than the limit of {}", limits_.depth);
  }

  void require_room(size_t used) const {
    if (std::cmp_less(used, limits_.values)) return;
    throw InputError("its pickle passes the limit of {} values", limits_.values);
  }

  InputError malformed() const {
    return InputError("its pickle is malformed at byte {}", input_.position());
  }

  ByteCursor input_;
  PickleLimits limits_;
  std::vector<PickleNode>& nodes_;
  Items stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint32_t, uint32_t> memo_;
};

}  // namespace

Pickle::Pickle(std::span<const std::byte> bytes, const PickleLimits& limits) {
  if (std::ssize(bytes) > limits.bytes) {
    throw InputError("its pickle has {} bytes, above the limit of {}", bytes.size(), limits.bytes);
  }
  root_ = PickleMachine(bytes, limits, nodes_).run();
}

}  // namespace lockstep
