#pragma once

#include <memory>
#include <optional>
#include <string>

#include "stream/address.h"
#include "stream/ucx/library.h"

namespace lockstep::stream {

/// Memory that UCX has registered. It must end before its worker.
using Registration = std::shared_ptr<ucp_mem>;

/// A UCX context and its one worker, for one thread at a time.
class UcxWorker {
 public:
  explicit UcxWorker(const Interface& interface);

  ucp_context_h context() const { return context_.get(); }
  ucp_worker_h handle() const { return worker_.get(); }
  std::string address() const;

  /// With a null address, UCX allocates the memory, as shared memory if it can.
  Registration map(void* address, size_t bytes, unsigned protection) const;

  /// Does some of the pending work. If there was none, it gives what to poll for more.
  std::optional<pollfd> advance() const;

 private:
  std::shared_ptr<ucp_context> context_;
  std::shared_ptr<ucp_worker> worker_;
  int events_ = -1;
};

}  // namespace lockstep::stream
