#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "engine/observer.h"
#include "engine/tally.h"
#include "engine/task.h"
#include "parallel/groups.h"
#include "parallel/store.h"
#include "plan/program.h"

namespace lockstep {

/// Makes a rank's micro-batch of this number. It is called once for each.
using MicroBatchSource = std::function<std::unique_ptr<MicroBatch>(int)>;

/// Runs a stage's program on one rank. In training the store's step must have begun.
Tally execute(const Program& program, Purpose purpose, const Plan& plan, const Groups& groups,
              ParamStore& store, const MicroBatchSource& source, const Observers& observers = {});

/// What both ends call the transfer of one tensor of a bundle. It starts with the tensor's name.
std::string transfer_label(std::string_view tensor, const Pass& pass);

}  // namespace lockstep
