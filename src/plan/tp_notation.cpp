#include "plan/tp_notation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>

namespace lockstep::tp {
namespace {

constexpr std::array kStyles{
    Style{"colwise", Cut::columns, Traffic::split},
    Style{"rowwise", Cut::rows, Traffic::split},
    Style{"colwise_gather_output", Cut::columns, Traffic::whole},
    Style{"colwise_rep", Cut::columns, Traffic::whole},
    Style{"rowwise_split_input", Cut::rows, Traffic::whole},
    Style{"rowwise_rep", Cut::rows, Traffic::whole},
    Style{"packed_colwise", Cut::columns, Traffic::split, 2},
    Style{"packed_rowwise", Cut::rows, Traffic::split, 2},
    Style{"embedding_rowwise", Cut::vocabulary},
    Style{"grouped_gemm", Cut::experts, Traffic::none, 1, true},
    Style{"local_colwise", Cut::columns, Traffic::split, 1, true},
    Style{"local_rowwise", Cut::rows, Traffic::split, 1, true},
    Style{"local_packed_rowwise", Cut::rows, Traffic::split, 2, true},
    Style{"replicate"},
    Style{"replicated_with_grad_allreduce"},
    Style{"sequence_parallel"},
    Style{"mla_kv_a_proj"},
    Style{"ep_router"},
    Style{"megamoe_router"},
    Style{"all_reduce", Cut::module, Traffic::sums_output},
    Style{"gather", Cut::module, Traffic::sums_output},
    Style{"moe_tp_experts", Cut::module, Traffic::sums_output},
    Style{"megamoe_experts", Cut::module, Traffic::sums_output},
    Style{"moe_identity_expert", Cut::module},
    Style{"local", Cut::module},
};

/// Takes the first segment, and its dot, from the name.
std::string_view take_segment(std::string_view& name) {
  const std::string_view segment = name.substr(0, name.find('.'));
  name.remove_prefix(std::min(name.size(), segment.size() + 1));
  return segment;
}

}  // namespace

const Style* find_style(std::string_view name) {
  for (const Style& style : kStyles) {
    if (style.name == name) return &style;
  }
  return nullptr;
}

std::vector<std::string> style_names() {
  std::vector<std::string> names;
  names.reserve(kStyles.size());
  for (const Style& style : kStyles) names.emplace_back(style.name);
  return names;
}

Segments segments_of(std::string_view name) {
  Segments segments;
  while (!name.empty()) segments.push_back(take_segment(name));
  return segments;
}

bool is_number(std::string_view segment) {
  return !segment.empty() && segment.find_first_not_of("0123456789") == std::string_view::npos;
}

std::string generic_name(std::string_view name) {
  Segments segments = segments_of(name);
  std::ranges::replace_if(segments, is_number, "*");
  return fmt::format("{}", fmt::join(segments, "."));
}

std::string_view parent_of(std::string_view name) {
  const size_t dot = name.rfind('.');
  return name.substr(0, dot == std::string_view::npos ? 0 : dot);
}

std::string_view leaf_of(std::string_view name) { return name.substr(name.rfind('.') + 1); }

int segments_beyond(std::string_view pattern, std::string_view name) {
  if (pattern.empty() || pattern.ends_with('.')) return -1;
  while (!pattern.empty()) {
    if (name.empty()) return -1;
    const std::string_view wanted = take_segment(pattern);
    const std::string_view found = take_segment(name);
    if (wanted != found && (wanted != "*" || !is_number(found))) return -1;
  }
  return name.empty() ? 0 : 1 + static_cast<int>(std::ranges::count(name, '.'));
}

int segments_beyond(std::string_view pattern, std::string_view name, std::string_view prefix) {
  const int in_full = segments_beyond(pattern, name);
  if (in_full >= 0 || !name.starts_with(prefix)) return in_full;
  return segments_beyond(pattern, name.substr(prefix.size()));
}

std::string base_prefix(const std::vector<std::string>& patterns,
                        const std::vector<std::string>& names) {
  std::set<std::string> kinds;
  for (const std::string& name : names) kinds.insert(generic_name(name));

  std::map<std::string, std::set<std::string>> patterns_under;
  for (const std::string& pattern : patterns) {
    const std::string generic = generic_name(pattern);
    for (const std::string& kind : kinds) {
      // A prefix ends before the list of layers.
      for (std::string_view rest = kind; !rest.empty() && !rest.starts_with("*");) {
        if (segments_beyond(generic, rest) >= 0) {
          patterns_under[kind.substr(0, kind.size() - rest.size())].insert(pattern);
        }
        take_segment(rest);
      }
    }
  }
  // Whole names always match, so they need no prefix and cast no vote.
  patterns_under.erase("");
  const auto votes = [](const auto& entry) { return entry.second.size(); };
  const auto best = std::ranges::max_element(patterns_under, {}, votes);
  if (best != patterns_under.end()) return best->first;
  const auto is_in_model = [](const std::string& kind) { return kind.starts_with("model."); };
  return std::ranges::any_of(kinds, is_in_model) ? "model." : "";
}

}  // namespace lockstep::tp
