#include "tasks/dflash/dumping.h"

#include <ATen/ATen.h>

#include <utility>

#include "base/error.h"
#include "parallel/consensus.h"

namespace lockstep::dflash {

Dumping::Dumping(const Recipe& recipe, int ranks, Findings& findings) {
  if (recipe.task != TaskKind::dflash) {
    findings.error("wrong-task", recipe.origin("task"),
                   "only a draft trains on hidden states; give a recipe with task: dflash");
  }
  if (!recipe.draft.dump)
    findings.error("no-dump", recipe.origin("draft.dump"),
                   "name the folder to write, as in draft.dump=states");
  if (recipe.data.train.empty())
    findings.error("no-data", recipe.origin("data.train"), "there is nothing to dump; name a file");
  findings.throw_if_errors<InputError>();
  const std::optional<DraftTarget> target = read_target(recipe, findings);
  if (!target) findings.throw_if_errors<InputError>();
  model_ = plan_frozen_model(recipe, ranks, findings);
  findings.throw_if_errors<Error>();

  origin_ = origin_of(*target, recipe);
  data_ = open_text(recipe, {origin_.target.vocabulary, target->source.companions}, findings);
  findings.throw_if_errors<InputError>();
  writer_.emplace(recipe, origin_, data_);
}

DumpProgress Dumping::run(World& world, const DumpPart& part,
                          const std::function<void(const DumpProgress&)>& report) const {
  std::vector<std::pair<Purpose, int64_t>> wanted;
  for (const auto& [split, samples] :
       {std::pair(Purpose::training, data_.train), std::pair(Purpose::evaluation, data_.eval)}) {
    for (int64_t number = part.index; samples && number < samples->size(); number += part.count)
      wanted.emplace_back(split, number);
  }

  Runner runner(*model_, world);
  const bool is_writer = world.rank() == 0;
  DumpProgress progress{.samples = std::ssize(wanted)};
  for (const auto& [split, number] : wanted) {
    const Sample sample = (split == Purpose::training ? data_.train : data_.eval)->at(number);
    if (holds_on_any_rank(runner.groups(), is_writer && !writer_->has(split, number, sample),
                          "sample to dump")) {
      const HiddenStates states = runner.capture(sample.ids, origin_.capture_layers);
      ++progress.written;
      if (is_writer) {
        writer_->write(split, number, sample, states);
        progress.bytes += static_cast<int64_t>(states.planes.nbytes());
      }
    }
    ++progress.done;
    if (is_writer) report(progress);
  }
  runner.groups().barrier("end of the dump");
  return progress;
}

}  // namespace lockstep::dflash
