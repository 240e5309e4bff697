#pragma once

#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/finding.h"
#include "recipe/node.h"
#include "recipe/overrides.h"
#include "recipe/values.h"

namespace lockstep {

/// The code of a finding that says where the other tool would have done something else.
constexpr const char* kDiffersUpstream = "differs-upstream";

/// Whether an override's key starts as a native one does. One that is in neither format thus goes
/// to the format that has its section, which can suggest what was meant. In a section that both
/// formats have, the key's second part decides.
bool starts_as_native_key(const std::string& key,
                          std::initializer_list<std::string_view> shared_sections);

/// A source key whose value is a native key's as it stands.
struct Copied {
  std::string key;
  std::string native;
  Json fallback;  ///< The other tool's default. Null leaves the native key unset.
};

/// A source key that picks one of several native values.
struct Chosen {
  std::string key;
  std::string native;
  std::vector<std::pair<std::string, Json>> choices;  ///< The first is the default.
};

/// A source key that has no effect here, whatever its value.
struct Ignored {
  std::string key;
  std::string reason;
  Severity severity = Severity::note;
  std::string native;  ///< The key whose override supersedes this report, if there is one.
};

/// A source key for which only one value is implemented.
struct Fixed {
  std::string key;
  Json value;
};

/// Turns another tool's recipe, the source, into a tree of native keys whose origins point into it.
///
/// Every key that a translator asks about is known, and `finish` refuses the others, so none can be
/// passed over in silence. A native override supersedes whatever is set or reported for its key.
class Translation {
 public:
  Translation(Node source, std::string file, std::vector<Override> native_overrides,
              Findings& findings);

  void copy(std::initializer_list<Copied> rows);
  void choose(const Chosen& row);
  void ignore(std::initializer_list<Ignored> rows);
  void require(std::initializer_list<Fixed> rows, std::string_view native);

  /// Notes that those of the keys that are written have no effect.
  void ignore_all(std::initializer_list<std::string> keys, const std::string& reason);

  /// The source's value, or nullptr.
  const Node* find(const std::string& key);

  /// Whether a translator has asked about the key.
  bool is_known(const std::string& key) const { return known_.contains(key); }

  /// The source's value, unless it is absent or bad. A bad one is reported against `native`.
  template <typename T>
  std::optional<T> read(const std::string& key, const ValueType<T>& type,
                        std::string_view native = {}) {
    return read_or_report(find(key), type, findings_for(native));
  }

  /// Which of two keys for one quantity to read: an overridden one, else a written one, else the
  /// first. An override of one removes the other from the file.
  std::string prevailing(const std::string& first, const std::string& second);

  /// Likewise for two spellings of one key, which is an error if both remain and disagree.
  std::string agreed_alias(const std::string& first, const std::string& second,
                           std::string_view native);

  /// Where the source has the key; if it does not, the key and the file.
  Origin origin(const std::string& key) const;

  /// Sets a native key to a value that follows from the source key `key`.
  void set(std::string_view native, const Json& value, const std::string& key);
  void set_tree(std::string_view native, Node value);
  void unset(std::string_view native) { tree_.erase(native); }

  /// A native key's value as translated so far and overridden, unless it is unset or bad. Whoever
  /// reads the finished tree reports a bad one.
  template <typename T>
  std::optional<T> effective(std::string_view native, const ValueType<T>& type) {
    return read_or_report(find_native(native), type, discarded_);
  }

  bool is_superseded(std::string_view native) const;

  /// Where to report about a native key: nowhere, if it is superseded.
  Findings& findings_for(std::string_view native = {});

  /// Refuses the source's unknown keys, and returns the native tree with the overrides applied.
  Node finish();

 private:
  const Node* find_native(std::string_view native) const;
  void refuse_unknown(const Node& section, const std::string& section_key);

  Node source_;
  std::string file_;
  std::vector<Override> overrides_;
  Findings& findings_;
  Findings discarded_;
  std::set<std::string> known_;
  Node tree_{.kind = Node::Kind::map};
};

}  // namespace lockstep
