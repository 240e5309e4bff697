#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace lockstep {

enum class Launcher : uint8_t { lockstep, torchrun, srun };

/// Where the ranks find each other.
struct StoreAddress {
  std::string host;
  uint16_t port = 0;
  bool served_by_launcher = false;  ///< Otherwise rank 0 serves it.
  std::optional<int> socket;        ///< A bound socket that rank 0 inherited.
  std::string attempt;              ///< Tells this start of the ranks from others on one store.
};

/// What the launcher told this process.
struct RankEnvironment {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  ///< Among the ranks on this machine.
  int local_size = 1;
  Launcher launcher = Launcher::lockstep;
  StoreAddress store;

  bool is_one_machine() const { return local_size == size; }
};

using Variables = std::map<std::string, std::string>;

/// The rank that these variables describe: those of `--ranks`, else torchrun's, else srun's. There
/// is none in a plain sbatch or salloc shell, or in a step of one task. Throws InputError if they
/// are incomplete or malformed.
std::optional<RankEnvironment> rank_environment(const Variables& variables);

/// The same, from this process's environment.
std::optional<RankEnvironment> rank_environment();

/// The variables that make a process one of `size` local ranks. Rank 0 must inherit `socket`.
Variables local_rank_variables(int rank, int size, uint16_t port, int socket);

}  // namespace lockstep
