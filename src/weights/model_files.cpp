#include "weights/model_files.h"

#include "weights/checkpoint.h"
#include "weights/folder_reader.h"
#include "weights/initialise.h"
#include "weights/shards.h"

namespace lockstep {
namespace {

Dtypes check_folder(const Path& folder, const Declarations& model, const NameMap& names) {
  FolderReader reader(folder, model, names);
  Dtypes dtypes;
  for (const ParamSpec& spec : model.params) {
    reader.require_equal_copies(spec);
    dtypes[spec.name] = reader.dtype(spec);
  }
  return dtypes;
}

Dtypes check_checkpoint(const Path& path, const Declarations& model) {
  const Checkpoint checkpoint(path);
  for (const SavedFile& file : checkpoint.manifest().files) {
    // The checksums of the large files are left to the ranks that read them.
    const auto fault =
        file.name.ends_with(".safetensors") ? size_fault(path, file) : content_fault(path, file);
    if (fault) throw damaged_checkpoint(path, *fault);
  }
  checkpoint.require_params(model);
  return checkpoint.dtypes();
}

}  // namespace

at::ScalarType ModelFiles::dtype(const ParamSpec& spec) const {
  const auto found = dtypes.find(spec.name);
  return found != dtypes.end() ? found->second : master_dtype(spec);
}

Dtypes check_source(const ModelSource& source, const Declarations& model, const NameMap& names) {
  if (!source.weights) {
    Dtypes dtypes;
    for (const ParamSpec& spec : model.params) dtypes[spec.name] = master_dtype(spec);
    return dtypes;
  }
  return source.kind == ModelSource::Kind::checkpoint ? check_checkpoint(*source.weights, model)
                                                      : check_folder(*source.weights, model, names);
}

Carried carried_by(const ModelSource& source, const Declarations& model, const NameMap& names) {
  if (!source.weights) return {};
  if (source.kind == ModelSource::Kind::checkpoint) return Checkpoint(*source.weights).carried();
  return names.carried.empty() ? Carried{} : FolderReader(*source.weights, model, names).carried();
}

void load_weights(const ModelSource& source, const Plan& plan, const NameMap& names,
                  const ParamStore& store, int64_t seed) {
  if (!source.weights) {
    initialise(plan, store, seed);
  } else if (source.kind == ModelSource::Kind::checkpoint) {
    const Checkpoint checkpoint(*source.weights);
    checkpoint.require_params(plan.model);
    ShardReader reader(checkpoint.path(), checkpoint.manifest().params,
                       checkpoint.manifest().files);
    fill(plan, store, reader);
  } else {
    FolderReader reader(*source.weights, plan.model, names);
    fill(plan, store, reader);
  }
}

}  // namespace lockstep
