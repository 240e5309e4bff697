#include "formats/hub.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>

#include "base/checksum.h"
#include "base/error.h"
#include "base/json_text.h"
#include "base/text.h"
#include "formats/python_helper.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

enum class Wanted : uint8_t { model, tokenizer, config };

std::vector<std::string> tokenizer_patterns() {
  return {"tokenizer.json",    "tokenizer_config.json",
          "added_tokens.json", "special_tokens_map.json",
          "vocab.json",        "vocab.txt",
          "merges.txt",        "*.model",
          "*.tiktoken",        "chat_template.*"};
}

std::vector<std::string> patterns_of(Wanted wanted) {
  std::vector<std::string> patterns = tokenizer_patterns();
  patterns.emplace_back("config.json");
  if (wanted == Wanted::model) {
    patterns.insert(patterns.end(), kModelSettingFiles.begin(), kModelSettingFiles.end());
    patterns.insert(patterns.end(), {"model*.safetensors", "model.safetensors.index.json"});
  }
  return patterns;
}

bool could_be_hub_name(const std::string& name) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.' ||
           letter == '/';
  };
  return !name.empty() && std::ranges::all_of(name, is_allowed) &&
         std::ranges::count(name, '/') <= 1 && !name.starts_with('.') && !name.starts_with('/') &&
         !name.ends_with('/') && !name.ends_with(".json");
}

std::string not_here(const std::string& name) {
  const Path path = fs::absolute(name.empty() ? "." : name).lexically_normal();
  std::vector<std::string> neighbours;
  std::error_code no_parent;
  for (const auto& entry : fs::directory_iterator(path.parent_path(), no_parent)) {
    neighbours.push_back(entry.path().filename());
  }
  return fmt::format("there is no file or folder {}{}", path.string(),
                     did_you_mean(path.filename().string(), neighbours));
}

/// What a snapshot still needs, or nothing. The Hub's cache may hold a part of a model.
std::optional<std::string> missing_from(const Path& snapshot, Wanted wanted) {
  if (wanted == Wanted::tokenizer) {
    if (tokenizer_files(snapshot).empty()) return "tokenizer files";
    return std::nullopt;
  }
  if (!fs::exists(snapshot / "config.json")) return "config.json";
  if (wanted == Wanted::config) return std::nullopt;
  if (fs::exists(snapshot / "model.safetensors")) return std::nullopt;
  const Path index = snapshot / "model.safetensors.index.json";
  if (!fs::exists(index)) return "weights in the safetensors format";
  const auto listing =
      nlohmann::json::parse(read_json_text(index), nullptr, /*allow_exceptions=*/false);
  if (!listing.contains("weight_map")) return "readable model.safetensors.index.json";
  for (const auto& shard : listing["weight_map"]) {
    if (!shard.is_string()) return "readable model.safetensors.index.json";
    if (!fs::exists(snapshot / shard.get<std::string>())) return shard.get<std::string>();
  }
  return std::nullopt;
}

/// The file that remembers a finished download. It depends on all that says where the Hub is.
Path receipt_of(const std::string& name, Wanted wanted) {
  std::string key = fmt::format("{}\n{}", name, fmt::join(patterns_of(wanted), "\n"));
  for (const char* variable : {"HF_ENDPOINT", "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE",
                               "XDG_CACHE_HOME", "HOME"}) {
    const char* value = std::getenv(variable);
    key += fmt::format("\n{}", value != nullptr ? value : "");
  }
  return cache_folder() / "hub" / (as_hex(checksum(key)) + ".v1");
}

bool is_current(const Path& snapshot) {
  const Path main = snapshot.parent_path().parent_path() / "refs" / "main";
  return fs::exists(main) && read_file(main) == snapshot.filename();
}

Path download(const std::string& name, Wanted wanted) {
  try {
    const Json request = {{"action", "fetch"}, {"name", name}, {"patterns", patterns_of(wanted)}};
    return PythonHelper().call(request).at("folder").get<std::string>();
  } catch (const InputError& error) {
    throw InputError("{}\nand {} cannot be had from the Hugging Face Hub: {}", not_here(name), name,
                     error.what());
  }
}

Path fetch(const std::string& name, Wanted wanted) {
  if (!could_be_hub_name(name)) throw InputError("{}", not_here(name));
  const Path receipt = receipt_of(name, wanted);
  const FileLock lock(receipt.string() + ".lock");
  if (fs::exists(receipt)) {
    const Path known = read_file(receipt);
    if (is_current(known) && !missing_from(known, wanted)) return known;
  }
  const Path snapshot = download(name, wanted);
  if (const auto missing = missing_from(snapshot, wanted)) {
    throw InputError(
        "{} has no {} in {}; either the model has none, or the Hub could not be reached to fetch "
        "them",
        name, *missing, snapshot.string());
  }
  write_atomically(receipt, snapshot.string());
  return snapshot;
}

}  // namespace

Path fetch_from_hub(const std::string& name) { return fetch(name, Wanted::model); }

Path fetch_tokenizer_from_hub(const std::string& name) { return fetch(name, Wanted::tokenizer); }

Path fetch_config_from_hub(const std::string& name) { return fetch(name, Wanted::config); }

std::vector<Path> tokenizer_files(const Path& folder) {
  if (!fs::is_directory(folder)) return {};
  const std::vector<std::string> patterns = tokenizer_patterns();
  std::vector<Path> files;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const auto matches = [&](const std::string& pattern) {
      return matches_glob(pattern, entry.path().filename());
    };
    if (entry.is_regular_file() && std::ranges::any_of(patterns, matches)) {
      files.push_back(entry.path());
    }
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace lockstep
