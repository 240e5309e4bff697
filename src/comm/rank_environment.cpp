#include "comm/rank_environment.h"

#include <unistd.h>

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <ranges>
#include <string_view>

#include "base/error.h"
#include "base/text.h"
#include "comm/sockets.h"

namespace lockstep {
namespace {

constexpr int kLargestInt = std::numeric_limits<int>::max();
constexpr uint16_t kLargestPort = std::numeric_limits<uint16_t>::max();

template <typename Number>
Number parse_number(std::string_view name, std::string_view text, Number least, Number most) {
  const std::optional<Number> value = number_spelt<Number>(text);
  if (!value || *value < least || *value > most) {
    throw InputError("{} has '{}' where a whole number from {} to {} is needed", name, text, least,
                     most);
  }
  return *value;
}

/// Reads one launcher's variables, which must all be set once `trigger` is.
class Reader {
 public:
  Reader(const Variables& variables, std::string trigger)
      : variables_(&variables), trigger_(std::move(trigger)) {}

  const std::string& text(const std::string& name) const {
    const auto found = variables_->find(name);
    if (found == variables_->end() || found->second.empty()) {
      throw InputError(
          "{0} is set, so this process is a rank, but {1} is not; set {1}, or unset {0}", trigger_,
          name);
    }
    return found->second;
  }

  template <typename Number>
  Number number(const std::string& name, Number least, Number most) const {
    return parse_number(name, text(name), least, most);
  }

  uint16_t port(const std::string& name) const { return number<uint16_t>(name, 1, kLargestPort); }

  bool has(const std::string& name) const { return variables_->contains(name); }

  std::string text_or(const std::string& name, const std::string& fallback) const {
    return has(name) ? text(name) : fallback;
  }

  /// `name` if it is set, else `other`.
  std::string either(const std::string& name, const std::string& other) const {
    return has(name) ? name : other;
  }

 private:
  const Variables* variables_;
  std::string trigger_;
};

std::optional<Reader> triggered_by(const Variables& variables,
                                   std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (variables.contains(name)) return Reader(variables, name);
  }
  return std::nullopt;
}

RankEnvironment from_lockstep(const Reader& read) {
  const int size = read.number("LOCKSTEP_WORLD_SIZE", 1, kLargestInt);
  const int rank = read.number("LOCKSTEP_RANK", 0, size - 1);
  StoreAddress store{.host = kLoopback, .port = read.port("LOCKSTEP_STORE_PORT")};
  if (rank == 0) store.socket = read.number("LOCKSTEP_STORE_SOCKET", 0, kLargestInt);
  return {.rank = rank, .size = size, .local_rank = rank, .local_size = size, .store = store};
}

RankEnvironment from_torchrun(const Reader& read) {
  RankEnvironment found{.launcher = Launcher::torchrun};
  found.size = read.number("WORLD_SIZE", 1, kLargestInt);
  found.rank = read.number("RANK", 0, found.size - 1);
  found.local_size = read.number("LOCAL_WORLD_SIZE", 1, found.size);
  found.local_rank = read.number("LOCAL_RANK", 0, found.local_size - 1);
  found.store = {.host = read.text("MASTER_ADDR"),
                 .port = read.port("MASTER_PORT"),
                 .served_by_launcher = read.text_or("TORCHELASTIC_USE_AGENT_STORE", "") == "True",
                 .attempt = read.text_or("TORCHELASTIC_RESTART_COUNT", "0")};
  return found;
}

/// "gpu07" for "gpu[07-09,12],cpu1". A name may have several bracketed parts.
std::string first_host(const std::string& name, std::string_view list) {
  std::string host;
  std::string_view rest = list;
  while (!rest.empty() && rest.front() != ',') {
    if (rest.front() != '[') {
      host += rest.front();
      rest.remove_prefix(1);
      continue;
    }
    const size_t close = rest.find(']');
    if (close == std::string_view::npos) break;
    host += rest.substr(1, rest.find_first_of("-,]") - 1);
    rest.remove_prefix(close + 1);
  }
  if (host.empty() || rest.starts_with('[')) {
    throw InputError("{} has '{}' where a list of hosts such as gpu[01-04] is needed", name, list);
  }
  return host;
}

/// Reads Slurm's run-length notation, as in "8(x3),4".
int tasks_on_this_node(const Reader& read, int size) {
  const std::string name = read.either("SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE");
  const int node = read.number("SLURM_NODEID", 0, size - 1);
  int64_t nodes_so_far = 0;
  for (const auto piece : std::views::split(read.text(name), ',')) {
    const std::string_view run(piece.begin(), piece.end());
    const size_t mark = run.ends_with(')') ? run.find("(x") : std::string_view::npos;
    const std::string_view repeats =
        mark == std::string_view::npos ? "1" : run.substr(mark + 2, run.size() - mark - 3);
    nodes_so_far += parse_number(name, repeats, 1, size);
    if (node < nodes_so_far) return parse_number(name, run.substr(0, mark), 1, size);
  }
  throw InputError("{} is '{}', which has no entry for node {}", name, read.text(name), node);
}

/// Differs between nearby jobs and steps, and lies below the ports that Linux hands out.
uint16_t port_for_step(uint64_t job, uint64_t step) {
  constexpr uint64_t kFirstPort = 20'000;
  constexpr uint64_t kPorts = 12'000;
  constexpr uint64_t kJobStride = 101;
  return static_cast<uint16_t>(kFirstPort + (((job * kJobStride) + step) % kPorts));
}

std::optional<RankEnvironment> from_srun(const Reader& read) {
  // A batch script has SLURM_PROCID=0 and no step; salloc's shell has a step number of its own.
  constexpr uint32_t kFirstSpecialStep = 0xfffffff0;
  constexpr uint32_t kLargestId = std::numeric_limits<uint32_t>::max();
  if (!read.has("SLURM_STEP_ID") && read.text("SLURM_PROCID") == "0") return std::nullopt;
  const auto step = read.number<uint32_t>("SLURM_STEP_ID", 0, kLargestId);
  if (step >= kFirstSpecialStep) return std::nullopt;

  RankEnvironment found{.launcher = Launcher::srun};
  found.size = read.number(read.either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"), 1, kLargestInt);
  found.rank = read.number("SLURM_PROCID", 0, found.size - 1);
  if (found.size == 1) return std::nullopt;
  const std::string list = read.either("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST");
  const std::string host = first_host(list, read.text(list));
  found.local_size = host == read.text(list) ? found.size : tasks_on_this_node(read, found.size);
  found.local_rank = read.number("SLURM_LOCALID", 0, found.local_size - 1);
  const auto job = read.number<uint32_t>("SLURM_JOB_ID", 0, kLargestId);
  found.store = {
      .host = read.text_or("MASTER_ADDR", host),
      .port = read.has("MASTER_PORT") ? read.port("MASTER_PORT") : port_for_step(job, step),
      .attempt = fmt::format("{}.{}", job, step)};
  return found;
}

}  // namespace

std::optional<RankEnvironment> rank_environment(const Variables& variables) {
  if (const auto read = triggered_by(variables, {"LOCKSTEP_RANK", "LOCKSTEP_WORLD_SIZE"})) {
    return from_lockstep(*read);
  }
  if (const auto read = triggered_by(variables, {"RANK", "LOCAL_RANK"})) {
    return from_torchrun(*read);
  }
  // Batch scripts often export WORLD_SIZE for srun's tasks, so alone it matters only outside Slurm.
  if (const auto read = triggered_by(variables, {"SLURM_PROCID"})) return from_srun(*read);
  if (const auto read = triggered_by(variables, {"WORLD_SIZE"})) return from_torchrun(*read);
  return std::nullopt;
}

std::optional<RankEnvironment> rank_environment() {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos) {
      variables.emplace(text.substr(0, equals), text.substr(equals + 1));
    }
  }
  return rank_environment(variables);
}

Variables local_rank_variables(int rank, int size, uint16_t port, int socket) {
  return {{"LOCKSTEP_RANK", std::to_string(rank)},
          {"LOCKSTEP_WORLD_SIZE", std::to_string(size)},
          {"LOCKSTEP_STORE_PORT", std::to_string(port)},
          {"LOCKSTEP_STORE_SOCKET", std::to_string(socket)}};
}

}  // namespace lockstep
