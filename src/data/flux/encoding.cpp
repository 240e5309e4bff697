#include "data/flux/encoding.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/json_text.h"

namespace lockstep::flux_data {
namespace {

constexpr const char* kBitsDtype = "<u2";
constexpr std::string_view kSidecar = "json";

struct Expected {
  std::vector<int64_t> shape;
  std::string_view settings;
};

std::array<Expected, kArrays.size()> expected_arrays(const FluxShapes& shapes) {
  const Expected latent{{shapes.latent_channels, shapes.latent_size[0], shapes.latent_size[1]},
                        "a quarter of the model's in_channels, and flux.latent_size"};
  return {{{{shapes.text_tokens, shapes.text_width},
            "flux.text_tokens and the model's joint_attention_dim"},
           {{shapes.pooled_width}, "the model's pooled_projection_dim"},
           latent,
           latent}};
}

at::Tensor as_tensor(std::string_view name, const NpyArray& array, at::ScalarType dtype,
                     const Expected& expected) {
  std::vector<int64_t> shape = array.shape;
  if (shape.size() == expected.shape.size() + 1 && shape.front() == 1) shape.erase(shape.begin());
  if (shape != expected.shape) {
    throw InputError("{} has the shape {}, but the run needs {}, from {}", name, array.shape,
                     expected.shape, expected.settings);
  }
  at::Tensor tensor = at::empty(shape, dtype);
  std::memcpy(tensor.data_ptr(), array.data.data(), array.data.size());
  return tensor;
}

NpyArray parse_named(std::string_view name, std::string_view file) {
  try {
    return parse_npy(file);
  } catch (const InputError& error) {
    throw InputError("{}: {}", name, error.what());
  }
}

std::string npy_of(const at::Tensor& tensor, const char* dtype) {
  const at::Tensor dense = tensor.contiguous();
  const auto* bytes = static_cast<const char*>(dense.const_data_ptr());
  return to_npy({dtype, dense.sizes().vec(), {bytes, dense.nbytes()}});
}

at::Tensor read_empty(const Path& file, const Expected& expected) {
  const std::string content = read_file(file);
  const NpyArray array = parse_named(file.string(), content);
  if (array.dtype != "<f2" && array.dtype != "<f4" && array.dtype != kBitsDtype) {
    throw InputError("{} holds {}; save it as float16 or float32", file.string(), array.dtype);
  }
  const at::ScalarType real = array.dtype == "<f2" ? at::kHalf : at::kFloat;
  const at::ScalarType dtype = array.dtype == kBitsDtype ? at::kBFloat16 : real;
  return as_tensor(file.string(), array, dtype, expected).to(at::kBFloat16);
}

}  // namespace

NpyArray parse_stored_array(std::string_view name, std::string_view file) {
  NpyArray array = parse_named(name, file);
  if (array.dtype == kBitsDtype) return array;
  throw InputError("{} holds {}, but a sample's arrays are {}: bfloat16 viewed as uint16", name,
                   array.dtype, kBitsDtype);
}

std::string stored_array(const at::Tensor& bfloat16) { return npy_of(bfloat16, kBitsDtype); }

void require_timestep(int64_t timestep) {
  if (timestep >= 0 && timestep < kEvalTimesteps) return;
  throw InputError("its timestep is {}, and not from 0 to {}", timestep, kEvalTimesteps - 1);
}

void write_sample(const StoredSample& sample, WebShardWriter& shard) {
  Json sidecar{{"key", sample.key}};
  if (sample.timestep) sidecar["timestep"] = *sample.timestep;
  const std::string text = json_text(sidecar);
  WebShardWriter::Fields fields;
  for (size_t index = 0; index < kArrays.size(); ++index) {
    fields.emplace_back(kArrays[index].field, sample.arrays[index]);
  }
  fields.emplace_back(kSidecar, text);
  shard.add(sample.key, fields);
}

FluxSample decode_arrays(const WebSample& sample, const FluxShapes& shapes) {
  const auto expected = expected_arrays(shapes);
  const auto decode = [&](size_t index) {
    const std::string name = fmt::format("{}.{}", sample.key, kArrays[index].field);
    const auto found = sample.fields.find(kArrays[index].field);
    if (found == sample.fields.end()) throw InputError("there is no {}", name);
    return as_tensor(name, parse_stored_array(name, found->second), at::kBFloat16, expected[index]);
  };
  return {decode(0), decode(1), decode(2), decode(3)};
}

std::optional<int64_t> decode_timestep(const WebSample& sample) {
  const auto found = sample.fields.find(kSidecar);
  if (found == sample.fields.end()) return std::nullopt;
  check_json_limits(found->second);
  const auto sidecar = nlohmann::json::parse(found->second, nullptr, /*allow_exceptions=*/false);
  if (!sidecar.is_object()) throw InputError("{}.json is not a JSON object", sample.key);
  const auto timestep = sidecar.find("timestep");
  if (timestep == sidecar.end() || timestep->is_null()) return std::nullopt;
  if (!timestep->is_number_integer()) {
    throw InputError("the timestep in {}.json is not a whole number", sample.key);
  }
  require_timestep(timestep->get<int64_t>());
  return timestep->get<int64_t>();
}

EmptyEncodings read_empty_encodings(const Path& folder, const FluxShapes& shapes) {
  const auto expected = expected_arrays(shapes);
  return {read_empty(folder / kEmptyT5, expected[0]), read_empty(folder / kEmptyClip, expected[1])};
}

void write_empty_encodings(const Path& folder, const EmptyEncodings& encodings) {
  write_atomically(folder / kEmptyT5, npy_of(encodings.t5.unsqueeze(0).to(at::kHalf), "<f2"));
  write_atomically(folder / kEmptyClip, npy_of(encodings.clip.unsqueeze(0).to(at::kHalf), "<f2"));
}

}  // namespace lockstep::flux_data
