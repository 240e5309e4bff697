#include "convert/megatron/writers.h"

#include <variant>

#include "weights/folder.h"

namespace lockstep {
namespace {

/// Megatron compares these with its own when it loads a checkpoint.
Json written_args(const ModelConfig& config, const MegatronLayout& layout) {
  const auto heads = [](const auto& attention) { return attention.heads; };
  return {
      {"num_layers", config.layers.size()},
      {"hidden_size", config.width},
      {"num_attention_heads", std::visit(heads, config.layers.front().attention)},
      {"max_position_embeddings", config.max_positions},
      {"vocab_size", config.vocabulary},
      {"padded_vocab_size", padded_vocabulary(config.vocabulary, layout)},
      {"make_vocab_size_divisible_by", kVocabularyMultiple},
      {"add_position_embedding", true},
      {"untie_embeddings_and_output_weights", !config.ties_embeddings},
      {"tensor_model_parallel_size", layout.tensor},
      {"pipeline_model_parallel_size", layout.pipeline},
      {"virtual_pipeline_model_parallel_size", layout.chunks > 1 ? Json(layout.chunks) : Json()},
      {"expert_model_parallel_size", layout.expert},
      {"expert_tensor_parallel_size", layout.tensor},
      {"no_save_optim", true},
      {"no_save_rng", true}};
}

pickled::Entries common_entries(const Json& args) {
  constexpr double kCheckpointVersion = 3.0;
  pickled::Entries attributes;
  for (const auto& [name, value] : args.items()) {
    attributes.emplace_back(pickled::text(name), pickled::plain(value));
  }
  return {{pickled::text("args"), pickled::object("argparse.Namespace", pickled::dict(attributes))},
          {pickled::text("checkpoint_version"), pickled::plain(kCheckpointVersion)},
          {pickled::text("iteration"), pickled::integer(0)}};
}

class MegatronWriter final : public ModelWriter {
 public:
  MegatronWriter(const Declarations& model, const ModelConfig& config, const ModelFiles& files,
                 const MegatronTarget& target)
      : files_(files),
        is_legacy_(target.format == MegatronFormat::legacy),
        staging_(model, files, target),
        args_(written_args(config, target.layout)) {}

  Workload workload() const override {
    const MegatronLayout& degrees = staging_.layout();
    const int64_t stage_ranks = int64_t{degrees.tensor} * degrees.expert;
    Workload total{.bytes = bytes_of(files_.carried) * (is_legacy_ ? stage_ranks : 1)};
    for (int stage = 0; stage < degrees.pipeline; ++stage) {
      for (const StagedTensor& staged : staging_.tensors_of(stage)) {
        const MegatronTensor& tensor = staged.tensor;
        const int64_t holders = (tensor.expert ? degrees.tensor : stage_ranks) / staged.degree;
        const int64_t times = is_legacy_ ? holders : int64_t{!staged.is_copy};
        total.bytes += times * bytes_of(c10::multiply_integers(tensor.shape), staged.dtype);
        total.elements += times * tensor.rows.size() * tensor.columns();
      }
    }
    return total;
  }

  void write(const Path& folder, WeightReader& reader) const override {
    const IterationContent content{staging_, files_.carried, common_entries(args_)};
    (is_legacy_ ? write_legacy_iteration : write_dist_iteration)(folder / kReleaseFolder, content,
                                                                 reader);
    for (const auto& [name, text] : model_texts(files_.config, files_.companions)) {
      write_atomically(folder / name, text);
    }
    write_atomically(folder / kTrackerFile, kReleaseFolder);
  }

  Json layout() const override { return staging_.describe(); }

 private:
  const ModelFiles& files_;
  bool is_legacy_;
  Staging staging_;
  Json args_;
};

}  // namespace

std::unique_ptr<ModelWriter> megatron_writer(const Declarations& model, const ModelConfig& config,
                                             const ModelFiles& files,
                                             const MegatronTarget& target) {
  return std::make_unique<MegatronWriter>(model, config, files, target);
}

}  // namespace lockstep
