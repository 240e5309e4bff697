#include "base/json_text.h"

#include <vector>

#include "base/encoding.h"
#include "base/error.h"

namespace lockstep {

void check_json_limits(std::string_view text, size_t most_keys) {
  std::vector<size_t> keys_by_level;
  bool in_string = false;
  for (size_t offset = 0; offset < text.size(); ++offset) {
    const char byte = text[offset];
    if (in_string) {
      if (byte == '\\') ++offset;
      in_string = byte != '"';
    } else if (byte == '"') {
      in_string = true;
    } else if (byte == '{' || byte == '[') {
      if (keys_by_level.size() == kMaxNesting) {
        throw InputError("values nest more than {} deep", kMaxNesting);
      }
      keys_by_level.push_back(0);
    } else if (keys_by_level.empty()) {
      continue;
    } else if (byte == '}' || byte == ']') {
      keys_by_level.pop_back();
    } else if (byte == ':' && ++keys_by_level.back() > most_keys) {
      throw InputError("an object has more than {} keys", most_keys);
    }
  }
}

std::string read_json_text(const Path& path, size_t most_bytes) {
  std::string text = read_text_file(path, most_bytes);
  try {
    check_json_limits(text);
  } catch (const InputError& error) {
    throw InputError("{}: {}", path.string(), error.what());
  }
  return text;
}

}  // namespace lockstep
