#pragma once

#include "base/files.h"
#include "comm/group.h"
#include "engine/console.h"
#include "engine/task.h"

// What comes before a timed run's clock. Both functions are collective.

namespace lockstep {

/// Whether every rank could write to `control`, the kernel's file that drops the page cache.
bool drop_page_caches(const Path& control, const Groups& groups, Console& console);

/// Takes `mlperf.warmup_steps` on synthetic batches, in a trainer of its own. Only the libraries'
/// and the allocator's caches outlive that.
void warm_up(const Task& task, const Recipe& recipe, World& world);

}  // namespace lockstep
