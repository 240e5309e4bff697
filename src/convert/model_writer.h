#pragma once

#include <cstdint>
#include <memory>

#include "base/files.h"
#include "plan/declarations.h"
#include "weights/model_files.h"
#include "weights/reader.h"

namespace lockstep {

struct Workload {
  int64_t bytes = 0;     ///< Of the tensors that are written.
  int64_t elements = 0;  ///< That are asked of the reader.
};

/// Streams a whole model into an empty folder, in one format. The declarations and files that it
/// was made from must outlive it.
class ModelWriter {
 public:
  virtual ~ModelWriter() = default;

  virtual Workload workload() const = 0;
  /// Returns once every file is on the disk.
  virtual void write(const Path& folder, WeightReader& reader) const = 0;
  /// What a user must know to load the files. Empty if nothing.
  virtual Json layout() const { return Json::object(); }
};

std::unique_ptr<ModelWriter> hugging_face_writer(const Declarations& model,
                                                 const ModelFiles& files);

/// A checkpoint of step 0, with the weights alone.
std::unique_ptr<ModelWriter> checkpoint_writer(const Declarations& model, const ModelFiles& files);

int64_t bytes_of(int64_t elements, at::ScalarType dtype);
int64_t bytes_of(const Carried& carried);

}  // namespace lockstep
