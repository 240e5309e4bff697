#include <gmock/gmock.h>

#include "check/draws.h"
#include "check/forecast.h"
#include "check/rehearsal.h"

namespace lockstep::testing {
namespace {

/// All that a trace says, a line for each phase and each event.
std::vector<std::string> lines_of_trace(const RankTrace& trace) {
  std::vector<std::string> lines;
  for (const Phase& phase : trace.phases) {
    lines.push_back(fmt::format("{}: {} {} {} {}", to_string(phase), phase.rise, phase.change,
                                phase.gradient_change, phase.flops));
    for (int64_t index = phase.events.begin; index < phase.events.end; ++index) {
      const auto [kind, number] = trace.recording.events[index];
      const RecordedCall& call = *trace.recording.calls[number];
      lines.push_back(fmt::format("{} {} {} on {}",
                                  kind == decltype(kind)::start ? "start" : "wait", number,
                                  to_string(call), call.group));
    }
  }
  return lines;
}

TEST_F(DrawnRuns, AReplayedStepEqualsOneTracedActionByAction) {
  for_accepted_draws(1000, 12, [&](const Draw& drawn) {
    const TinyRun run = prepare(drawn.family, drawn.mathematics + drawn.layout, drawn.ranks);
    const Plan& plan = run.task->plan();
    const std::vector<Program> programs = make_programs(plan.pipeline, 13, Purpose::training);
    for (int stage = 0; stage < plan.pipeline.stages; ++stage) {
      const TraceRequest request{*run.task, run.recipe, stage * plan.mesh.size(Axis::stage),
                                 StepScript{programs[stage]}};
      ASSERT_EQ(lines_of_trace(trace_step(request)), lines_of_trace(trace_every_action(request)));
    }
  });
}

TEST_F(DrawnRuns, EveryAcceptedDrawIsSoundAndPassesItsRehearsal) {
  for_accepted_draws(2000, 10, [&](const Draw& drawn) {
    const TinyRun run = prepare(drawn.family, drawn.mathematics + drawn.layout, drawn.ranks);
    const Forecast forecast =
        forecast_step(*run.task, run.recipe, programs_of(run.task->plan(), run.recipe));
    EXPECT_EQ(forecast.verdict.kind, Verdict::Kind::sound) << forecast.verdict.explanation;
    const RehearsalReport report =
        Rehearsal(*run.task, run.recipe, Scale::small).run([](std::string_view) {});
    EXPECT_TRUE(report.passed()) << to_string(report);
  });
}

}  // namespace
}  // namespace lockstep::testing
