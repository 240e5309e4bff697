#pragma once

namespace CLI {
class App;
}

namespace lockstep {

/// Adds `prepare text`, which tokenises files into a folder that `data.train` accepts.
void add_prepare_command(CLI::App& app);

}  // namespace lockstep
