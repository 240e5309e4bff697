#include "plan/program.h"

#include <gmock/gmock.h>

#include <map>
#include <set>

namespace lockstep {
namespace {

using Kind = Action::Kind;

/// Runs programs with unbuffered sends, which each channel pairs with receives in order.
class Replay {
 public:
  Replay(const PipelineOptions& options, std::vector<Program> programs)
      : options_(options), programs_(std::move(programs)), next_(programs_.size()) {}

  bool finishes() {
    for (bool moved = true; moved;) {
      moved = false;
      for (int stage = 0; stage < options_.stages; ++stage) {
        for (; next_[stage] < programs_[stage].size() && attempt(stage); ++next_[stage])
          moved = true;
      }
    }
    for (const auto& [channel, sent] : sent_) EXPECT_EQ(sent, expected_[channel]);
    return std::ranges::equal(next_, programs_, {}, {}, &Program::size);
  }

  size_t passes_computed() const { return computed_.size(); }

 private:
  using Channel = std::pair<int, Direction>;

  bool attempt(int stage) {
    const Action& action = programs_[stage][next_[stage]];
    const StagePass own{stage, action.passes.front()};
    const StagePass producer = producer_of(options_, own).value_or(own);
    const Channel incoming{producer.stage, own.pass.direction};
    const Channel outgoing{stage, own.pass.direction};
    switch (action.kind) {
      case Kind::start_send:
        EXPECT_TRUE(computed_.contains(own));
        sent_[outgoing].push_back(own);
        return true;
      case Kind::start_receive: expected_[incoming].push_back(producer); return true;
      case Kind::finish_send: return std::ranges::count(expected_[outgoing], own) == 1;
      case Kind::finish_receive:
        return std::ranges::count(sent_[incoming], producer) == 1 && received_.insert(own).second;
      case Kind::compute:
        for (const Pass& pass : action.passes) compute({stage, pass});
        return true;
    }
    return false;
  }

  void compute(const StagePass& own) {
    EXPECT_EQ(producer_of(options_, own).has_value(), received_.contains(own));
    EXPECT_TRUE(computed_.insert(own).second);
    EXPECT_TRUE(computed_.contains(
        {own.stage, {Direction::forward, own.pass.chunk, own.pass.micro_batch}}));
  }

  PipelineOptions options_;
  std::vector<Program> programs_;
  std::vector<size_t> next_;
  std::map<Channel, std::vector<StagePass>> sent_;
  std::map<Channel, std::vector<StagePass>> expected_;
  std::set<StagePass> received_;
  std::set<StagePass> computed_;
};

std::vector<PipelineOptions> all_options() {
  std::vector<PipelineOptions> all;
  for (const int stages : {1, 2, 3, 4, 8}) {
    for (int chunks = 1; chunks <= (stages > 1 ? 3 : 1); ++chunks) {
      for (const auto schedule : {PipelineSchedule::one_f_one_b, PipelineSchedule::gpipe}) {
        for (const int switches : {0, 1, 2, 3}) {
          all.push_back({stages, chunks, schedule, (switches & 1) != 0, (switches & 2) != 0});
        }
      }
    }
  }
  return all;
}

std::string spelt(const std::vector<Slot>& slots) {
  std::string text;
  for (const Slot& slot : slots) {
    text += text.empty() ? "" : " ";
    for (const Pass& pass : slot.passes) {
      text +=
          fmt::format("{}{}", pass.direction == Direction::forward ? 'F' : 'B', pass.micro_batch);
    }
  }
  return text;
}

TEST(Programs, EveryScheduleRunsEachPassOnceWithoutDeadlock) {
  for (const PipelineOptions& options : all_options()) {
    for (const int micro_batches : {1, 2, 3, 5, 7, 8, 13}) {
      for (const Purpose purpose : {Purpose::training, Purpose::evaluation}) {
        Replay replay(options, make_programs(options, micro_batches, purpose));
        ASSERT_TRUE(replay.finishes())
            << options.stages << "×" << options.chunks << ", " << micro_batches;
        EXPECT_EQ(replay.passes_computed(), options.stages * options.chunks * micro_batches *
                                                (purpose == Purpose::training ? 2 : 1));
      }
    }
  }
}

TEST(Programs, SchedulesHaveTheirTextbookOrder) {
  const auto first_stage = [](const PipelineOptions& options) {
    return spelt(make_timeline(options, 4, Purpose::training).front());
  };
  EXPECT_EQ(first_stage({.stages = 2}), "F0 F1 B0 F2 B1 F3 B2 B3");
  EXPECT_EQ(first_stage({.stages = 2, .schedule = PipelineSchedule::gpipe}),
            "F0 F1 F2 F3 B0 B1 B2 B3");
  EXPECT_EQ(first_stage({.pair_passes = true}), "F0 F1B0 F2B1 F3B2 B3");
}

// A stage idles for one forward and one backward pass of each other stage, however many chunks.
TEST(Programs, TheBubbleIsThatOfTheMegatronPaper) {
  for (const int chunks : {1, 2, 4}) {
    const Timeline timeline = make_timeline({.stages = 8, .chunks = chunks}, 32, Purpose::training);
    EXPECT_EQ(timeline.front().back().end, 3 * ((32 * chunks) + 7));
  }
}

}  // namespace
}  // namespace lockstep
