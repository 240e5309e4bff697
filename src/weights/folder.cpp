#include "weights/folder.h"

#include <algorithm>
#include <filesystem>

#include "base/encoding.h"
#include "base/error.h"
#include "base/json_text.h"
#include "formats/hub.h"

namespace lockstep {
namespace {

bool is_model_setting(const std::string& file) {
  return std::ranges::count(kModelSettingFiles, file) > 0;
}

}  // namespace

bool has_safetensors(const Path& folder) {
  return std::filesystem::exists(folder / kWeightsFile) ||
         std::filesystem::exists(folder / kIndexFile);
}

bool has_tokenizer(const Path& folder) {
  return std::ranges::any_of(tokenizer_files(folder), [&](const Path& file) {
    return file.lexically_relative(folder).string().find("chat_template") == std::string::npos;
  });
}

Texts read_companions(const std::vector<Path>& folders) {
  std::map<std::string, Path> files;
  for (const Path& folder : folders) {
    if (has_tokenizer(folder)) {
      std::erase_if(files, [](const auto& file) { return !is_model_setting(file.first); });
    }
    for (const Path& file : tokenizer_files(folder)) files[file.lexically_relative(folder)] = file;
    for (const char* name : kModelSettingFiles) {
      if (std::filesystem::exists(folder / name)) files[name] = folder / name;
    }
  }
  Texts texts;
  for (const auto& [name, file] : files) {
    // transformers reads only plain UTF-8.
    const bool is_binary = file.extension() == ".model";
    texts[name] = is_binary ? read_file(file) : read_text_file(file, kMostJsonBytes);
  }
  return texts;
}

Texts model_texts(const Json& config, Texts companions) {
  companions[std::string(kConfigFile)] = config.dump(2) + "\n";
  return companions;
}

// Only the name is judged: the files of a snapshot in the Hub's cache are links that lead outside.
Path path_inside(const Path& folder, const std::string& name, std::string_view listing) {
  const Path relative(name);
  const bool climbs = std::ranges::any_of(relative, [](const Path& part) { return part == ".."; });
  if (relative.is_absolute() || climbs) {
    throw InputError("{} names the file '{}', which is outside its folder",
                     (folder / listing).string(), name);
  }
  return folder / relative;
}

}  // namespace lockstep
