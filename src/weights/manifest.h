#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "plan/batches.h"
#include "plan/param.h"
#include "recipe/node.h"

namespace lockstep {

constexpr std::string_view kManifestFile = "manifest.json";

/// A box, and the rank in whose file it lies.
struct SavedBox {
  int rank = 0;
  Box box;
};

struct SavedParam {
  std::string name;
  Shape shape;
  at::ScalarType source_dtype = at::kFloat;
  std::vector<std::string> slots;
  std::vector<SavedBox> boxes;  ///< In every slot, they cover the logical matrix once.
};

struct SavedFile {
  std::string name;  ///< Relative to the checkpoint.
  int64_t bytes = 0;
  uint64_t checksum = 0;
};

/// All that a checkpoint says about itself.
struct Manifest {
  Progress progress;
  Json layout;  ///< For people: no reader needs it.
  Json recipe;
  std::vector<SavedFile> files;
  std::vector<SavedParam> params;
};

/// A checkpoint that may well be whole, but is in a format that this program does not know.
class UnknownVersion : public InputError {
 public:
  using InputError::InputError;
};

void write_manifest(const Path& checkpoint, const Manifest& manifest);

/// Throws UnknownVersion, or InputError if the manifest is missing or damaged.
Manifest read_manifest(const Path& checkpoint);

/// What is wrong with the file's presence or size, if anything.
std::optional<std::string> size_fault(const Path& checkpoint, const SavedFile& file);

/// The same, and also for its checksum.
std::optional<std::string> content_fault(const Path& checkpoint, const SavedFile& file);

/// Throws damaged_checkpoint() if the file has a content_fault().
void require_intact(const Path& checkpoint, const SavedFile& file);

/// The error for a checkpoint that the user asked for by name.
InputError damaged_checkpoint(const Path& checkpoint, const std::string& fault);

}  // namespace lockstep
