#pragma once

// The headers that most sources need, and the templates that most of them instantiate. Doing that
// here, once, saves seconds for each source, in the build and in clang-tidy alike.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::precompiled {

inline std::string instantiate_json(const std::string& text, const std::vector<int64_t>& numbers) {
  using Json = nlohmann::ordered_json;
  Json value = Json::parse(text);
  value[text] = Json::parse(std::string_view(text));
  value["all"] = Json{{"int", 1},        {"long", int64_t{1}}, {"real", 1.0},   {"flag", true},
                      {"list", numbers}, {"text", text},       {"literal", "x"}};
  for (const auto& [key, item] : value.items()) {
    if (item > 0 || item > int64_t{0} || item == "x" || item == value || item.contains(key)) {
      value.push_back(item.get<std::vector<int64_t>>());
    }
  }
  value.update(value.at("all"));
  value.erase(text);
  return fmt::format("{} {} {} {} {}", value.dump(), value.get<std::string>(), value.get<double>(),
                     value.get<int64_t>(), value.value("flag", false));
}

inline std::string instantiate_format(const std::vector<std::string>& texts,
                                      const std::vector<int64_t>& numbers) {
  std::map<std::string, std::string> by_name{{texts.front(), texts.back()}};
  std::vector<int64_t> sorted = numbers;
  std::ranges::sort(sorted);
  return fmt::format("{} {} {} {} {}", fmt::join(texts, ""), fmt::join(sorted, ""), numbers,
                     by_name[texts.front()], (std::filesystem::path("a") / "b").string());
}

}  // namespace lockstep::precompiled
