#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

#include "stream/address.h"
#include "stream/protocol.h"

// Payloads move by UCX, whose own sockets stay on the interface that it is given.

namespace lockstep::stream {

/// Loads UCX. Throws Error if it is missing, or Lockstep was built without it.
void require_transport();

/// Memory that other processes can read for as long as this lives.
class SharedMemory {
 public:
  virtual ~SharedMemory() = default;

  /// Aligned to a page.
  virtual std::byte* data() const = 0;
  virtual const RemoteMemory& description() const = 0;
};

std::unique_ptr<SharedMemory> share_memory(const Interface& interface, size_t bytes);

/// One thread's access to another process's SharedMemory.
class MemoryReader {
 public:
  virtual ~MemoryReader() = default;

  /// Copies `bytes` to the start of `buffer`, and returns their PayloadChecksum. A buffer is
  /// registered when first seen, so it must outlive the reader. After an Error nothing more is
  /// written, and the reader is of no further use.
  virtual uint64_t read(size_t offset, size_t bytes, std::span<std::byte> buffer) = 0;

  /// "shared memory", or "network" for RDMA and TCP.
  virtual std::string_view route() const = 0;
};

/// A read fails when it stalls for `patience`, or `stop` is raised.
std::unique_ptr<MemoryReader> open_memory(const Interface& interface, const RemoteMemory& remote,
                                          Duration patience, const Alarm& stop);

}  // namespace lockstep::stream
