#include "ops/cuda/documents.h"

#include <algorithm>

namespace lockstep::ops::cuda {
namespace {

bool all_see_all(const KeyRanges& mask, int32_t tokens) {
  return std::ranges::count(mask.begin, 0) == tokens &&
         std::ranges::count(mask.end, tokens) == tokens;
}

int32_t widest_range(const KeyRanges& mask) {
  int32_t widest = 0;
  for (size_t query = 0; query < mask.begin.size(); ++query) {
    widest = std::max(widest, mask.end[query] - mask.begin[query]);
  }
  return widest;
}

}  // namespace

std::optional<Documents> as_documents(const KeyRanges& mask, int64_t keys) {
  if (keys == 0 || std::ssize(mask.begin) != keys) return std::nullopt;
  const auto tokens = static_cast<int32_t>(keys);
  if (all_see_all(mask, tokens)) {
    return Documents{.bounds = {0, tokens}, .longest = tokens, .is_causal = false};
  }

  const auto is_padding = [&](int32_t token) { return mask.begin[token] >= mask.end[token]; };
  const int32_t window = widest_range(mask);
  Documents documents;
  for (int32_t token = 0; token < tokens; ++token) {
    const bool starts = token == 0 || is_padding(token) != is_padding(token - 1) ||
                        (!is_padding(token) && mask.begin[token] == token);
    if (starts) documents.bounds.push_back(token);
    const int32_t so_far = token + 1 - documents.bounds.back();
    documents.longest = std::max(documents.longest, so_far);
    if (is_padding(token)) {
      documents.padding.push_back(token);
      continue;
    }
    const int32_t first_key = token + 1 - std::min(so_far, window);
    if (mask.begin[token] != first_key || mask.end[token] != token + 1) return std::nullopt;
    if (so_far > window) documents.window = window;
  }
  documents.bounds.push_back(tokens);
  return documents;
}

}  // namespace lockstep::ops::cuda
