#include "comm/backend_group.h"

#include <ATen/ATen.h>

#include <exception>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <utility>

#include "comm/failure.h"

namespace lockstep {
namespace {

using Kind = Operation::Kind;
using Work = c10::intrusive_ptr<c10d::Work>;

/// Data that is only moved travels as bytes, so that every dtype works.
Work post(c10d::Backend& backend, const Operation& operation) {
  const auto borrow = operation.reduces() ? borrow_elements : borrow_bytes;
  at::Tensor output = borrow(operation.output);
  at::Tensor input = borrow(operation.input);
  std::vector<at::Tensor> only = {output};
  switch (operation.kind) {
    case Kind::all_reduce: {
      c10d::AllreduceOptions options;
      if (operation.reduction == Reduction::max) options.reduceOp = c10d::ReduceOp::MAX;
      return backend.allreduce(only, options);
    }
    case Kind::all_gather: return backend._allgather_base(output, input);
    case Kind::reduce_scatter: return backend._reduce_scatter_base(output, input);
    case Kind::all_to_all: {
      std::vector<int64_t> output_counts = in_bytes(operation.output_rows, operation.output);
      std::vector<int64_t> input_counts = in_bytes(operation.input_rows, operation.input);
      return backend.alltoall_base(output, input, output_counts, input_counts);
    }
    case Kind::send: return backend.send(only, operation.peer, /*tag=*/0);
    case Kind::receive: break;
  }
  return backend.recv(only, operation.peer, /*tag=*/0);
}

class BackendGroup final : public CheckedGroup {
 public:
  BackendGroup(c10::intrusive_ptr<c10d::Backend> backend, Membership membership)
      : CheckedGroup(std::move(membership)), backend_(std::move(backend)) {
    if (size() == 2) greet_peer();
  }
  BackendGroup(const BackendGroup&) = delete;
  BackendGroup& operator=(const BackendGroup&) = delete;

  ~BackendGroup() override {
    // Shutting down waits for the operations in flight, which after a failure may never end.
    if (std::uncaught_exceptions() > 0) {
      backend_->abort();
    } else {
      backend_->shutdown();
    }
  }

 private:
  /// NCCL connects two ranks at their first message each way, and blocks the host until both have
  /// made that call. Pipeline stages start their transfers in different orders and rely on not
  /// blocking, so a pair has its first messages here.
  void greet_peer() {
    const at::Device device = backend_->getBoundDeviceId().value_or(at::kCPU);
    const at::Tensor byte = at::zeros({1}, at::dtype(at::kByte).device(device));
    for (const int sender : {0, 1}) {
      const Kind kind = rank() == sender ? Kind::send : Kind::receive;
      start({.kind = kind, .label = "greeting", .output = byte, .input = byte, .peer = 1 - rank()})
          .wait();
    }
  }

  Handle start(Operation operation) override {
    Work work = post(*backend_, operation);
    return Handle(
        [operation = std::move(operation), work = std::move(work), group = membership().name] {
          try {
            work->wait();
          } catch (const std::exception& error) {
            throw PeerFailure("{} of group '{}' cannot finish: {}", to_string(operation), group,
                              first_line(error));
          }
        });
  }

  c10::intrusive_ptr<c10d::Backend> backend_;
};

}  // namespace

std::unique_ptr<Group> make_backend_group(c10::intrusive_ptr<c10d::Backend> backend,
                                          Membership membership) {
  return std::make_unique<BackendGroup>(std::move(backend), std::move(membership));
}

}  // namespace lockstep
