#include "weights/carried.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "weights/folder.h"

namespace lockstep {
namespace {

constexpr std::string_view kCarriedPrefix = "carried-";

/// Every rank of a later run reads the header of each one's file, so they are few.
constexpr int kMostCarriers = 16;

bool is_own_share(size_t index, const Group& world) {
  return std::cmp_equal(index % std::min(world.size(), kMostCarriers), world.rank());
}

/// Outside the allocator of tensors, whose count is that of training.
at::Tensor host_copy(const at::Tensor& tensor) {
  if (tensor.numel() == 0) return at::empty(tensor.sizes(), tensor.options());
  const auto bytes = std::make_shared<std::vector<std::byte>>(tensor.nbytes());
  std::memcpy(bytes->data(), tensor.contiguous().const_data_ptr(), bytes->size());
  return at::from_blob(bytes->data(), tensor.sizes(), [bytes](void* /*data*/) {}, tensor.options());
}

}  // namespace

std::optional<std::string> carried_name(const NameMap& names, const std::string& stored_name) {
  for (const auto& [stored, written] : names.carried) {
    if (stored_name.starts_with(stored)) return written + stored_name.substr(stored.size());
  }
  return std::nullopt;
}

CarriedFile::CarriedFile(Path path, std::optional<SavedFile> listed)
    : path_(std::move(path)), listed_(std::move(listed)) {}

CarriedTensor CarriedFile::carry(const TensorInfo& stored, std::string written_name) {
  return {.info = {std::move(written_name), stored.dtype, stored.shape},
          .read = [file = shared_from_this(), name = stored.name] { return file->read(name); }};
}

at::Tensor CarriedFile::read(const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (!file_) {
    if (listed_) require_intact(path_.parent_path(), *listed_);
    file_.emplace(path_);
  }
  file_->release_pages();
  return file_->view(name);
}

Carried in_order(Carried tensors, const Path& source) {
  const auto name_of_tensor = [](const CarriedTensor& tensor) { return tensor.info.name; };
  std::ranges::sort(tensors, {}, name_of_tensor);
  const auto twice = std::ranges::adjacent_find(tensors, {}, name_of_tensor);
  if (twice != tensors.end()) {
    throw InputError("{} has the tensor '{}' under two of its names; remove one", source.string(),
                     twice->info.name);
  }
  return tensors;
}

void warn_of_quantised(const Carried& tensors, const Origin& source, Findings& findings) {
  const auto is_quantised = [](const CarriedTensor& tensor) {
    return tensor.info.dtype != at::kBool && c10::elementSize(tensor.info.dtype) == 1;
  };
  const auto first = std::ranges::find_if(tensors, is_quantised);
  if (first == tensors.end()) return;
  findings.warning(
      "carried-quantised", source,
      fmt::format("{} carried tensors, such as {}, keep their quantised codes and their scales, "
                  "which the new config does not describe; to use them, read them by the source's "
                  "quantization_config",
                  std::ranges::count_if(tensors, is_quantised), first->info.name));
}

void hold_own_share(Carried& tensors, const Group& world) {
  for (size_t index = 0; index < tensors.size(); ++index) {
    std::function<at::Tensor()>& read = tensors[index].read;
    if (is_own_share(index, world)) {
      read = [copy = host_copy(read())] { return copy; };
    } else {
      read = nullptr;
    }
  }
}

std::optional<SavedFile> write_own_share(const Path& folder, const Carried& tensors,
                                         const Group& world) {
  Carried own;
  for (size_t index = 0; index < tensors.size(); ++index) {
    if (is_own_share(index, world)) own.push_back(tensors[index]);
  }
  return write_carried(folder, own, world.rank());
}

std::optional<SavedFile> write_carried(const Path& folder, const Carried& tensors, int rank) {
  std::vector<const CarriedTensor*> own;
  for (const CarriedTensor& tensor : tensors) own.push_back(&tensor);
  if (own.empty()) return std::nullopt;
  // With the widest dtypes first every tensor is aligned, and can be read where it is mapped.
  std::ranges::stable_sort(own, std::greater(), [](const CarriedTensor* tensor) {
    return c10::elementSize(tensor->info.dtype);
  });
  std::vector<TensorInfo> header;
  header.reserve(own.size());
  for (const CarriedTensor* tensor : own) header.push_back(tensor->info);

  SavedFile file{.name = fmt::format("{}{:05}.safetensors", kCarriedPrefix, rank)};
  SafetensorsWriter writer(folder / file.name, std::move(header));
  for (const CarriedTensor* tensor : own) writer.append(tensor->read());
  file.checksum = writer.finish();
  file.bytes = static_cast<int64_t>(std::filesystem::file_size(folder / file.name));
  return file;
}

Carried saved_carried(const Path& folder, const std::vector<SavedFile>& files) {
  Carried tensors;
  for (const SavedFile& listed : files) {
    if (!listed.name.starts_with(kCarriedPrefix)) continue;
    const SafetensorsFile headers(path_inside(folder, listed.name, kManifestFile));
    const auto file = std::make_shared<CarriedFile>(headers.path(), listed);
    for (const TensorInfo& info : headers.tensors()) {
      tensors.push_back(file->carry(info, info.name));
    }
  }
  return in_order(std::move(tensors), folder);
}

}  // namespace lockstep
