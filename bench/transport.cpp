// Moves samples of MiniMax-M2.7's size from a replica's process to a trainer's, through the
// product's server and client, and prints the times beside those of memcpy. transport.py runs it.
//
//   lockstep_transport_bench ROUNDS SAMPLES

#include <ATen/ATen.h>
#include <sys/resource.h>

#include <cstdio>
#include <cstring>
#include <filesystem>

#include "base/process.h"
#include "stream/client.h"
#include "stream/folder.h"
#include "stream/server.h"

namespace lockstep {
namespace {

using stream::Clock;

constexpr int64_t kTokens = 4096;
constexpr int64_t kWidth = 3072;
constexpr std::string_view kReplicaRole = "--replica";

StateOrigin origin() {
  return {
      .target = {.model_type = "minimax_m2", .layers = 62, .width = kWidth, .vocabulary = 200064},
      .capture_layers = {2, 17, 31, 45, 60, 62}};
}

Recipe recipe_in(const Path& folder) {
  Recipe recipe;
  recipe.output = folder;
  recipe.precision = Precision::bf16;
  recipe.data.seq_length = kTokens;
  recipe.stream.timeout_seconds = 120;
  return recipe;
}

at::Tensor sample_states() {
  const int64_t planes = std::ssize(origin().capture_layers);
  return at::arange(kTokens * planes * kWidth / 2, at::kInt)
      .view(at::kBFloat16)
      .view({kTokens, planes, kWidth});
}

/// The prefill is left out: every answer is the same tensor, copied and hashed anew.
[[noreturn]] void be_the_replica(const Path& folder) {
  const Recipe recipe = recipe_in(folder);
  const at::Tensor states = sample_states();
  stream::StateServer server(stream::server_options(recipe, origin()));
  const stream::Announcement announcement(stream::stream_folder(recipe), "bench", server.address());
  while (true) {
    if (const auto order = server.next_order(std::chrono::minutes(1)))
      server.answer(*order, states);
  }
}

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

int64_t page_faults() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

/// From an empty pipeline to an empty one, with hints as a trainer gives them. Returns the last.
at::Tensor fetch_samples(StateClient& client, int64_t samples, int64_t ahead) {
  const auto ids_of = [](int64_t sample) { return std::vector<int64_t>(kTokens, sample); };
  at::Tensor last;
  for (int64_t sample = 0; sample < samples; ++sample) {
    for (int64_t next = sample; next < std::min(sample + ahead, samples); ++next) {
      client.prefetch(ids_of(next));
    }
    last = client.fetch(ids_of(sample)).planes;
  }
  return last;
}

Json measure(int64_t rounds, int64_t samples) {
  const TemporaryFolder folder;
  const Process replica({.arguments = {std::filesystem::read_symlink("/proc/self/exe"),
                                       std::string(kReplicaRole), folder.path()}});
  const Recipe recipe = recipe_in(folder.path());
  const at::Tensor source = sample_states();
  const at::Tensor copy = source.clone();
  StateClient client(recipe, origin());
  fetch_samples(client, samples, recipe.stream.prefetch);

  Json result = {{"sample_bytes", source.nbytes()}, {"rounds", Json::array()}};
  for (int64_t round = 0; round < rounds; ++round) {
    Clock::time_point start = Clock::now();
    for (int64_t sample = 0; sample < samples; ++sample) {
      std::memcpy(copy.data_ptr(), source.data_ptr(), source.nbytes());
    }
    Json figures = {{"memcpy_seconds", seconds_since(start) / samples}};
    const int64_t faults_before = page_faults();
    start = Clock::now();
    const at::Tensor last = fetch_samples(client, samples, recipe.stream.prefetch);
    figures["transport_seconds"] = seconds_since(start) / samples;
    figures["page_faults"] = page_faults() - faults_before;
    if (std::memcmp(last.data_ptr(), copy.data_ptr(), copy.nbytes()) != 0) {
      throw Error("the states that arrived are not those that were sent");
    }
    result["rounds"].push_back(figures);
  }
  result["client"] = client.report();
  return result;
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw lockstep::Error("give the rounds, and the samples of each");
    if (argv[1] == lockstep::kReplicaRole) lockstep::be_the_replica(argv[2]);
    fmt::print("{}\n", lockstep::measure(std::stol(argv[1]), std::stol(argv[2])).dump());
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lockstep_transport_bench: %s\n", error.what());
    return 1;
  }
}
