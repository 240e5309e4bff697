#include "models/flux/config.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "models/families/config_reader.h"

namespace lockstep::flux {
namespace {

/// Keeps the size of every matrix, and of the whole model, within 64 bits.
constexpr int64_t kWidestModel = int64_t{1} << 20;
constexpr int64_t kMostBlocks = 4096;

int64_t read_blocks(ConfigReader& reader, std::string_view key, int64_t fallback) {
  const int64_t blocks = reader.count(key, fallback);
  if (blocks > kMostBlocks) {
    reader.refuse(key, fmt::format("is {}, and the limit is {}", blocks, kMostBlocks));
  }
  return blocks;
}

void read_patches(ConfigReader& reader, Config& config) {
  reader.expect("patch_size", 1, "latents are cut into patches before the model, so use 1");
  config.patch_width = reader.size("in_channels", config.patch_width);
  if (config.patch_width % (kPatchSide * kPatchSide) != 0) {
    reader.refuse("in_channels",
                  fmt::format("is {}, but a token holds 2 × 2 positions of each latent channel; "
                              "use four times the latent's channels",
                              config.patch_width));
  }
  reader.expect("out_channels", config.patch_width,
                "the model must predict what it takes in, so use null or in_channels");
}

void read_rope_widths(ConfigReader& reader, Config& config) {
  constexpr std::string_view kKey = "axes_dims_rope";
  const std::vector<Json> given = reader.list(kKey);
  const auto is_width = [](const Json& width) {
    return width.is_number_integer() && width >= 0 && width <= kWidestModel &&
           width.get<int64_t>() % 2 == 0;
  };
  if (reader.has(kKey)) {
    if (given.size() != config.rope_widths.size() || !std::ranges::all_of(given, is_width)) {
      return reader.refuse(kKey, "expected three even numbers, such as [16, 56, 56]");
    }
    std::ranges::transform(given, config.rope_widths.begin(),
                           [](const Json& width) { return width.get<int64_t>(); });
  }
  const int64_t sum = std::reduce(config.rope_widths.begin(), config.rope_widths.end());
  if (sum == config.head_width) return;
  reader.refuse(reader.has(kKey) ? kKey : "attention_head_dim",
                fmt::format("axes_dims_rope, [{}], adds up to {}, but attention_head_dim is {}; "
                            "give three even numbers with that sum",
                            fmt::join(config.rope_widths, ", "), sum, config.head_width));
}

Config read_keys(ConfigReader& reader) {
  Config config;
  reader.pass_over({"_diffusers_version", "_name_or_path", "_use_default_values", "dtype"});
  reader.expect("_class_name", kClassName, fmt::format("`task: flux` trains a {}", kClassName));
  reader.expect("guidance_embeds", false,
                "use a model without a guidance embedder, such as FLUX.1-schnell");
  reader.mark_idle("quantization_config", "weights are dequantised as they are read");
  read_patches(reader, config);
  config.double_blocks = read_blocks(reader, "num_layers", config.double_blocks);
  config.single_blocks = read_blocks(reader, "num_single_layers", config.single_blocks);
  config.heads = reader.size("num_attention_heads", config.heads);
  config.head_width = reader.size("attention_head_dim", config.head_width);
  config.text_width = reader.size("joint_attention_dim", config.text_width);
  config.pooled_width = reader.size("pooled_projection_dim", config.pooled_width);
  read_rope_widths(reader, config);
  if (config.width() > kWidestModel) {
    reader.refuse("num_attention_heads", fmt::format("makes the model {} wide, and the limit is {}",
                                                     config.width(), kWidestModel));
  }
  return config;
}

}  // namespace

bool describes_flux(const Node& config) {
  const Node* name = config.find_value("_class_name");
  return name != nullptr && name->scalar == Json(kClassName);
}

std::optional<Config> read_config(const Node& stored, const Node& overrides, Findings& findings) {
  const Node keys = overrides.kind == Node::Kind::map ? merged(stored, overrides) : stored;
  if (const Node* type = keys.find_value("model_type")) {
    findings.error("model-config", type->origin,
                   fmt::format("belongs to a language model, but `task: flux` trains a {}; name "
                               "such a model, or use `task: lm`",
                               kClassName));
    return std::nullopt;
  }
  Findings own;
  ConfigReader reader(keys, own);
  const Config config = read_keys(reader);
  reader.report_unread(&overrides, "Flux");
  findings.add_all(own);
  return own.has_errors() ? std::nullopt : std::optional(config);
}

Json to_config_file(const Config& config) {
  return {{"_class_name", kClassName},
          {"attention_head_dim", config.head_width},
          {"axes_dims_rope", config.rope_widths},
          {"guidance_embeds", false},
          {"in_channels", config.patch_width},
          {"joint_attention_dim", config.text_width},
          {"num_attention_heads", config.heads},
          {"num_layers", config.double_blocks},
          {"num_single_layers", config.single_blocks},
          {"out_channels", nullptr},
          {"patch_size", 1},
          {"pooled_projection_dim", config.pooled_width}};
}

}  // namespace lockstep::flux
