#pragma once

#include <memory>

#include "plan/declarations.h"
#include "weights/account.h"
#include "weights/carried.h"
#include "weights/model_source.h"
#include "weights/name_map.h"
#include "weights/reader.h"

namespace lockstep {

/// A model's weights on the disk, in any format. Where the format has checksums, reading verifies
/// those of what it reads.
class StoredWeights : public WeightReader {
 public:
  /// The one that it came in. Of parts in different dtypes, one that holds them all.
  virtual at::ScalarType dtype(const ParamSpec& spec) const = 0;

  /// The narrowest that holds what `read` gives.
  virtual at::ScalarType exact_dtype(const ParamSpec& spec) const { return dtype(spec); }

  /// Throws InputError if a tensor that should repeat the parameter under another name differs.
  virtual void require_equal_copies(const ParamSpec& /*spec*/) {}

  /// The same for what several ranks saved under one name, which can be most of the files.
  virtual void require_equal_replicas(const ParamSpec& /*spec*/) {}

  /// They outlive this object.
  virtual const Carried& carried() const = 0;

  virtual Account account() const = 0;
};

/// Of a source that has weights. Reads only headers. Throws InputError unless every tensor has a
/// place in the model or is carried, and every place has a tensor. The model must outlive it.
std::unique_ptr<StoredWeights> open_weights(const ModelSource& source, const Declarations& model,
                                            const NameMap& names);

}  // namespace lockstep
