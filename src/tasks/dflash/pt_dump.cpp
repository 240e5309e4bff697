#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/error.h"
#include "base/text.h"
#include "formats/torch_archive.h"
#include "models/draft/config.h"
#include "models/language_model.h"
#include "tasks/dflash/dump.h"

// Model-Optimizer's dumps: one dict that torch.save wrote for each sample. They do not say which
// model or layers they are of, so only their shapes and their norm can be checked.

namespace lockstep::dflash {
namespace {

/// What every file must be like, and how it is read.
struct PtRules {
  int64_t taps = 0;
  int64_t width = 0;
  int64_t vocabulary = 0;
  int64_t seq_length = 0;
  LossOn loss_on = LossOn::replies;
  FinalState unstated = FinalState::after_norm;  ///< Of a file without the flag.
};

class PtFile {
 public:
  /// Checks the shapes, and reads no tensor.
  PtFile(const Path& path, const PtRules& rules)
      : rules_(rules),
        file_(path),
        archive_(file_.bytes()),
        tokens_(checked_elements(tensor("input_ids").shape)) {
    require_shape("aux_hidden_states", {tokens_, rules.taps * rules.width});
    require_shape("hidden_states", {tokens_, rules.width});
    if (rules.loss_on == LossOn::all) return;
    if (!archive_.root().find("loss_mask")) {
      throw InputError(
          "it has no loss_mask, so the replies are unknown; dump it again, or learn every token "
          "with data.loss_on=all");
    }
    require_shape("loss_mask", {tokens_});
  }

  Sample sample() const {
    const at::Tensor ids = rows_of("input_ids", 1, at::kLong);
    const auto* first_id = ids.const_data_ptr<int64_t>();
    Sample sample{
        {first_id, first_id + ids.numel()}, std::vector<bool>(ids.numel(), true), file_.path()};
    if (rules_.loss_on == LossOn::all) return sample;
    const at::Tensor mask = rows_of("loss_mask", 1, at::kBool);
    sample.is_target.assign(mask.const_data_ptr<bool>(),
                            mask.const_data_ptr<bool>() + mask.numel());
    return sample;
  }

  /// fp32 [tokens, taps + 1, width]
  at::Tensor planes() const {
    const at::Tensor planes = at::empty({kept(), (rules_.taps + 1) * rules_.width}, at::kFloat);
    const int64_t tapped = rules_.taps * rules_.width;
    read("aux_hidden_states", planes.narrow(1, 0, tapped));
    read("hidden_states", planes.narrow(1, tapped, rules_.width));
    return planes.unflatten(1, {rules_.taps + 1, rules_.width});
  }

  std::optional<FinalState> stated_final_state() const {
    const std::optional<PickleValue> flag = archive_.root().find("hidden_states_prenorm");
    if (!flag) return std::nullopt;
    const Json value = flag->plain();
    if (!value.is_boolean())
      throw InputError("its hidden_states_prenorm is neither True nor False");
    return value == true ? FinalState::before_norm : FinalState::after_norm;
  }

  FinalState final_state() const { return stated_final_state().value_or(rules_.unstated); }
  int64_t kept() const { return std::min(tokens_, rules_.seq_length); }

 private:
  ArchivedTensor tensor(const char* key) const { return archive_.tensor(archive_.root().at(key)); }

  void require_shape(const char* key, const Shape& shape) const {
    const Shape found = tensor(key).shape;
    if (found == shape) return;
    throw InputError(
        "its {} has the shape {}, but {} tokens, {} tapped layers and a width of {} make {}; is "
        "draft.layers that of the dump?",
        key, found, tokens_, rules_.taps, rules_.width, shape);
  }

  void read(const char* key, const at::Tensor& into) const {
    tensor(key).read(into.size(1), {{0, into.size(0)}, {0, into.size(1)}}, into);
  }

  at::Tensor rows_of(const char* key, int64_t width, at::ScalarType dtype) const {
    const at::Tensor rows = at::empty({kept(), width}, dtype);
    read(key, rows);
    return rows;
  }

  const PtRules& rules_;
  MappedFile file_;
  TorchArchive archive_;
  int64_t tokens_;
};

template <typename Action>
auto with_pt_file(const Path& path, const PtRules& rules, const Action& action) {
  try {
    return action(PtFile(path, rules));
  } catch (const InputError& error) {
    throw InputError("{}: {}", path.string(), error.what());
  }
}

class PtSamples final : public Samples {
 public:
  PtSamples(std::vector<Path> files, const PtRules& rules)
      : files_(std::move(files)),
        rules_(rules),
        final_state_(with_pt_file(files_.front(), rules_, std::mem_fn(&PtFile::final_state))) {
    // Opening millions would hold up the start; the others are checked as they are read.
    constexpr int64_t kMostChecked = 2000;
    const int64_t checked = std::min(std::ssize(files_), kMostChecked);
    for (int64_t index = 0; index < checked; ++index) {
      with_pt_file(files_[index * std::ssize(files_) / checked], rules_,
                   [&](const PtFile& file) { require_same_norm(file); });
    }
  }

  int64_t size() const override { return std::ssize(files_); }

  Sample at(int64_t number) const override {
    Sample sample = with_pt_file(files_[number], rules_, std::mem_fn(&PtFile::sample));
    check_tokens(sample, rules_.vocabulary);
    return sample;
  }

  HiddenStates states(const Sample& sample) const {
    return with_pt_file(sample.file, rules_, [&](const PtFile& file) {
      require_same_norm(file);
      return HiddenStates{file.planes(), final_state_};
    });
  }

 private:
  void require_same_norm(const PtFile& file) const {
    if (file.final_state() == final_state_) return;
    const bool is_before = final_state_ == FinalState::before_norm;
    throw InputError(
        "its last states are from {} the final norm, but those of {} from {} it; keep each "
        "dumper's files in a folder of their own",
        is_before ? "after" : "before", files_.front().string(), is_before ? "before" : "after");
  }

  std::vector<Path> files_;
  PtRules rules_;
  FinalState final_state_;
};

std::vector<Path> find_pt_files(const Path& folder) {
  std::vector<Path> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.path().extension() == ".pt" && !entry.path().filename().string().starts_with("._"))
      files.push_back(entry.path());
  }
  if (files.empty())
    throw InputError(
        "{} has no states.json and no .pt file; make it with `lockstep prepare states`",
        folder.string());
  std::ranges::sort(files);
  return files;
}

/// vLLM's dumper stores states from before the norm and omits the flag. States from after it,
/// divided by its weight, have a mean square of 1.
void require_normed_if_unstated(const PtFile& file, const DraftTarget& target, int64_t seed) {
  if (file.stated_final_state() || file.kept() == 0) return;
  const ModelConfig& config = target.description.config;
  const Declarations model = LanguageModel(config, Recipe{}).declarations();
  const ParamSpec& norm = model.params[ends_of(model).final_norm];
  const at::Tensor weight = at::empty({config.width, 1});
  TargetWeights(target, seed).read(norm, norm.whole(), weight);
  const at::Tensor gains = weight.view(-1) + (config.norms_add_one ? 1 : 0);
  const at::Tensor unscaled = (file.planes().select(1, -1) / gains).nan_to_num(0, 0, 0);
  const auto mean_square = unscaled.square().mean().item<double>();
  if (mean_square > 0.5 && mean_square < 1.1) return;
  throw InputError(
      "it does not say where its last states were taken, and they do not look normalised: their "
      "mean square before the norm's weight is {:.3g}, not 1. vLLM's dumper writes such files; "
      "for those, set draft.dump_final_state=before_norm",
      mean_square);
}

void hold_out(Data& data, const Recipe& recipe, Findings& findings) {
  for (const char* key : {"data.train", "data.eval"}) {
    const bool is_named =
        !(key == std::string_view("data.train") ? recipe.data.train : recipe.data.eval.sources)
             .empty();
    if (is_named)
      findings.warning(
          "no-effect", recipe.origin(key),
          "has no effect: the .pt files are the data, of which data.eval can hold out a fraction");
  }
  if (!recipe.data.eval.fraction) return;
  const int64_t all = data.train->size();
  const int64_t held =
      std::max<int64_t>(1, std::llround(*recipe.data.eval.fraction * static_cast<double>(all)));
  if (held >= all)
    throw InputError("holding out {} of its {} leaves none to train on; lower data.eval", held,
                     counted(all, "sample"));
  data.eval = some_of(data.train, all - held, held);
  data.train = some_of(data.train, 0, all - held);
}

}  // namespace

Dump open_pt_dump(const Recipe& recipe, const DraftTarget& target, Findings& findings) {
  const ModelConfig& config = target.description.config;
  const PtRules rules{.taps = std::ssize(target.tapped_layers),
                      .width = config.width,
                      .vocabulary = config.vocabulary,
                      .seq_length = recipe.data.seq_length,
                      .loss_on = recipe.data.loss_on,
                      .unstated = recipe.draft.dump_final_state.value_or(FinalState::after_norm)};
  const std::vector<Path> files = find_pt_files(*recipe.draft.dump);
  const auto samples = std::make_shared<PtSamples>(files, rules);
  if (!recipe.draft.dump_final_state && recipe.draft.distill) {
    with_pt_file(files.front(), rules, [&](const PtFile& file) {
      require_normed_if_unstated(file, target, recipe.seed);
    });
  }
  findings.note("unverified-dump", recipe.origin("draft.dump"),
                fmt::format(".pt files do not name their model or layers; they are taken to be "
                            "this target's, at the capture layers {}",
                            capture_layers_of(target.tapped_layers, std::ssize(config.layers))));

  const Json source{{"path", *recipe.draft.dump}, {"rows", samples->size()}};
  Data data{.train = samples,
            .report = {{"train", Json::array({source})}, {"eval", Json::array()}}};
  hold_out(data, recipe, findings);
  return {std::move(data), [samples](const Sample& sample) { return samples->states(sample); }};
}

}  // namespace lockstep::dflash
