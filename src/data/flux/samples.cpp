#include "data/flux/samples.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "base/checksum.h"
#include "base/file_checksum.h"
#include "base/random.h"
#include "data/dataset.h"
#include "data/flux/encoding.h"
#include "data/flux/folders.h"

namespace lockstep::flux_data {
namespace {

/// The shards of one or more folders, in file order.
class Shards {
 public:
  void append(std::vector<WebShard> more) {
    for (WebShard& shard : more) {
      starts_.push_back(size() + shard.size());
      shards_.push_back(std::move(shard));
    }
  }

  int64_t size() const { return starts_.back(); }

  /// Says of an InputError, from reading or from `decode`, which sample led to it.
  template <typename Decode>
  FluxSample read(int64_t index, const Decode& decode) const {
    const int64_t shard = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
    const int64_t place = index - starts_[shard];
    try {
      return decode(shards_.at(shard).at(place));
    } catch (const InputError& error) {
      throw InputError("{}: sample {}: {}", shards_[shard].path().string(), place, error.what());
    }
  }

 private:
  std::vector<WebShard> shards_;
  std::vector<int64_t> starts_{0};
};

struct Stretch {
  std::shared_ptr<const Shards> shards;
  int64_t first = 0;
  int64_t size = 0;
};

class TrainingSplit final : public FluxSplit {
 public:
  TrainingSplit(Stretch stretch, const FluxShapes& shapes, const Recipe& recipe)
      : stretch_(std::move(stretch)),
        shapes_(shapes),
        seed_(recipe.seed),
        is_shuffled_(recipe.data.shuffle) {}

  int64_t size() const override { return stretch_.size; }

  FluxSample at(int64_t index) const override {
    const RandomStream order(seed_, "row order", index / size());
    const int64_t place = index % size();
    return stretch_.shards->read(
        stretch_.first + (is_shuffled_ ? permuted_index(order, size(), place) : place),
        [&](const WebSample& stored) { return decode_arrays(stored, shapes_); });
  }

 private:
  Stretch stretch_;
  FluxShapes shapes_;
  int64_t seed_;
  bool is_shuffled_;
};

class EvaluationSplit final : public FluxSplit {
 public:
  EvaluationSplit(Stretch stretch, const FluxShapes& shapes, const Recipe& recipe)
      : stretch_(std::move(stretch)),
        shapes_(shapes),
        source_(recipe.flux.eval_timesteps.value_or(EvalTimesteps::dataset)) {}

  int64_t size() const override { return stretch_.size; }

  FluxSample at(int64_t index) const override {
    return stretch_.shards->read(stretch_.first + index, [&](const WebSample& stored) {
      FluxSample sample = decode_arrays(stored, shapes_);
      sample.timestep = decode_timestep(stored);
      if (sample.timestep) return sample;
      if (source_ == EvalTimesteps::dataset) {
        throw InputError(
            "{} stores no timestep; prepare the split again with `lockstep prepare flux`, which "
            "keeps them, or give flux.eval_timesteps=equidistant",
            stored.key);
      }
      sample.timestep = index % kEvalTimesteps;
      return sample;
    });
  }

 private:
  Stretch stretch_;
  FluxShapes shapes_;
  EvalTimesteps source_;
};

class Opener {
 public:
  Opener(const Recipe& recipe, const FluxShapes& shapes, Findings& findings)
      : recipe_(recipe), shapes_(shapes), findings_(findings) {}

  FluxData open() {
    const DataSettings& settings = recipe_.data;
    data_.report = {{"train", Json::array()}, {"eval", Json::array()}};
    if (!settings.train.empty()) blaming("data.train", [&] { open_training(); });
    if (!settings.eval.sources.empty()) {
      blaming("data.eval", [&] { set_evaluation(open_sources(settings.eval.sources, "eval")); });
    } else if (!settings.eval.fraction) {
      blaming("data.train", [&] { open_implied_evaluation(); });
    }
    if (data_.train && recipe_.flux.prompt_dropout > 0) {
      blaming("flux.empty_encodings",
              [&] { data_.empty = read_empty_encodings(empty_encodings_folder(), shapes_); });
    }
    return std::move(data_);
  }

 private:
  template <typename Action>
  void blaming(std::string_view key, const Action& action) const {
    try {
      action();
    } catch (const InputError& error) {
      throw DataError(recipe_.origin(key), error.what());
    } catch (const std::filesystem::filesystem_error& error) {
      throw DataError(recipe_.origin(key), error.what());
    }
  }

  /// `use` is "train" or "eval", as in the recipe and the report.
  Stretch open_sources(const std::vector<DataSource>& sources, const std::string& use) {
    const auto shards = std::make_shared<Shards>();
    for (const DataSource& source : sources) {
      if (source.weight && sources.size() > 1) {
        throw InputError(
            "Flux reads every sample once a pass, so it takes no weights; list the "
            "folders without");
      }
      const Path folder = split_folder(source.path, use == "train" ? kTrain : kVal);
      std::vector<WebShard> more = open_shards(folder, recipe_.origin("data." + use), findings_);
      const size_t files = more.size();
      const uint64_t sample = more.empty() ? 0 : sampled_checksum(more.front().path());
      const int64_t before = shards->size();
      shards->append(std::move(more));
      if (shards->size() == before) throw InputError("{} has no samples", folder.string());
      data_.report[use].push_back({{"path", folder.string()},
                                   {"shards", files},
                                   {"samples", shards->size() - before},
                                   {"checksum", as_hex(sample)}});
    }
    return {shards, 0, shards->size()};
  }

  void open_training() {
    Stretch stretch = open_sources(recipe_.data.train, "train");
    if (const std::optional<double> fraction = recipe_.data.eval.fraction) {
      if (stretch.size < 2) throw InputError("one sample is too few to hold some out");
      const int64_t held = std::clamp<int64_t>(
          std::llround(*fraction * static_cast<double>(stretch.size)), 1, stretch.size - 1);
      stretch.size -= held;
      set_evaluation({stretch.shards, stretch.size, held});
      data_.report["eval"].push_back({{"held_out", *fraction}, {"samples", held}});
    }
    data_.train = std::make_shared<TrainingSplit>(std::move(stretch), shapes_, recipe_);
    data_.train->at(0);
  }

  void set_evaluation(Stretch stretch) {
    data_.eval = std::make_shared<EvaluationSplit>(std::move(stretch), shapes_, recipe_);
    data_.eval->at(0);
  }

  void open_implied_evaluation() {
    const std::vector<DataSource> sources = validation_splits_in(recipe_.data.train);
    if (sources.empty()) return;
    findings_.note("implied-evaluation", recipe_.origin("data.train"),
                   fmt::format("names a whole data set, so {} is evaluated", sources.front().path));
    set_evaluation(open_sources(sources, "eval"));
  }

  Path empty_encodings_folder() const {
    if (recipe_.flux.empty_encodings) return *recipe_.flux.empty_encodings;
    const Path named = recipe_.data.train.front().path;
    std::vector<std::string> tried;
    for (const Path& parent : {named, root_above(named), root_above(root_above(named))}) {
      if (is_directory(parent / kEmptyEncodings)) return parent / kEmptyEncodings;
      tried.push_back(parent / kEmptyEncodings);
    }
    throw InputError(
        "prompt dropout needs the empty prompt, which is not in {}; name the folder "
        "with {} and {}, or give flux.prompt_dropout=0",
        fmt::join(tried, " or "), kEmptyT5, kEmptyClip);
  }

  const Recipe& recipe_;
  const FluxShapes& shapes_;
  Findings& findings_;
  FluxData data_;
};

}  // namespace
}  // namespace lockstep::flux_data

namespace lockstep {

FluxData open_flux_data(const Recipe& recipe, const FluxShapes& shapes, Findings& findings) {
  return flux_data::Opener(recipe, shapes, findings).open();
}

}  // namespace lockstep
