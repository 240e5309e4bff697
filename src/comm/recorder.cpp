#include "comm/recorder.h"

#include <utility>

#include "comm/transfer.h"

namespace lockstep {
namespace {

double ring_bytes(const Operation& operation, int rank, int size) {
  const auto bytes = static_cast<double>(operation.input.nbytes());
  const double others = size - 1;
  switch (operation.kind) {
    case Operation::Kind::all_reduce: return 2 * bytes * others / size;
    case Operation::Kind::all_gather: return bytes * others;
    case Operation::Kind::reduce_scatter: return bytes * others / size;
    case Operation::Kind::all_to_all:
      return bytes - static_cast<double>(operation.input_rows[rank] * row_bytes(operation.input));
    case Operation::Kind::send: return bytes;
    case Operation::Kind::receive: return 0;
  }
  return 0;
}

class RecordingGroup final : public CheckedGroup {
 public:
  RecordingGroup(Membership membership, Recording& recording)
      : CheckedGroup(membership),
        recording_(recording),
        number_(static_cast<int>(recording.groups.size())) {
    recording.groups.push_back(std::move(membership));
  }

 private:
  Handle start(Operation operation) override {
    using Event = Recording::Event;
    const auto call = static_cast<int>(recording_.calls.size());
    recording_.calls.push_back(std::make_shared<const RecordedCall>(
        RecordedCall{.group = number_,
                     .kind = operation.kind,
                     .label = operation.label,
                     .payload = describe_payload(operation),
                     .peer = operation.peer,
                     .output_rows = operation.output_rows,
                     .input_rows = operation.input_rows,
                     .bytes_sent = ring_bytes(operation, rank(), size())}));
    recording_.events.push_back({Event::Kind::start, call});
    return Handle([&events = recording_.events, call, kept = std::move(operation)] {
      events.push_back({Event::Kind::wait, call});
    });
  }

  Recording& recording_;
  int number_;
};

class RecordingWorld final : public CheckedWorld {
 public:
  RecordingWorld(int rank, int size, Recording& recording)
      : CheckedWorld(rank, size, at::kMeta), recording_(recording) {}

 private:
  std::unique_ptr<Group> connect(Membership membership) override {
    return std::make_unique<RecordingGroup>(std::move(membership), recording_);
  }

  Recording& recording_;
};

}  // namespace

std::string to_string(const RecordedCall& call) {
  return to_string(Operation{.kind = call.kind, .label = call.label}) + call.payload;
}

std::unique_ptr<World> make_recording_world(int rank, int size, Recording& recording) {
  return std::make_unique<RecordingWorld>(rank, size, recording);
}

}  // namespace lockstep
