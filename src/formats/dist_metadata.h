#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

// The `.metadata` file of torch.distributed.checkpoint, which says where everything lies.

namespace lockstep {

/// The place of one whole `torch.save` archive.
struct ArchivePlace {
  std::string file;
  int64_t offset = 0;
  int64_t length = 0;
};

struct DistChunk {
  std::vector<int64_t> offsets;
  std::vector<int64_t> sizes;
  ArchivePlace place;
};

struct DistTensor {
  at::ScalarType dtype = at::kFloat;
  std::vector<int64_t> shape;
  std::vector<DistChunk> chunks;  ///< None is empty.
};

struct DistMetadata {
  std::map<std::string, DistTensor> tensors;
  std::map<std::string, ArchivePlace> objects;
};

/// Throws InputError, without the file's name.
DistMetadata parse_dist_metadata(std::span<const std::byte> bytes);

std::string dump_dist_metadata(const DistMetadata& metadata);

}  // namespace lockstep
