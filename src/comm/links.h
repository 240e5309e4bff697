#pragma once

#include <ATen/core/Tensor.h>

#include <chrono>
#include <exception>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "comm/checked.h"
#include "comm/rendezvous.h"

namespace c10d {
class Backend;
class Work;
}  // namespace c10d

namespace lockstep {

class Messages;

/// A send or receive failed. `Links::explain` says why.
struct LinkBroken : std::exception {};

/// This process's Gloo connections, one to each other rank, which all its groups share. Messages
/// from one rank to another with the same tag are matched in order. Any thread may use them.
class Links {
 public:
  /// A group has this many consecutive tags to itself.
  static constexpr int kTagsPerGroup = 3;

  explicit Links(std::shared_ptr<Rendezvous> rendezvous);
  Links(const Links&) = delete;
  Links& operator=(const Links&) = delete;
  ~Links();

  /// Every member calls this, and gets the first of the group's tags. Throws LinkBroken.
  int agree_on_tags(const Membership& membership);

  /// Which rank is at fault, after a LinkBroken. For the rank's own thread.
  std::string explain();

 private:
  friend class Messages;

  struct Wait {
    int peer = 0;
    std::chrono::steady_clock::time_point deadline;
  };

  /// Needs the mutex.
  void note_failure(int peer);
  void flush() noexcept;

  std::shared_ptr<Rendezvous> rendezvous_;
  c10::intrusive_ptr<c10d::Backend> backend_;
  uint8_t receipt_ = 0;
  std::unique_ptr<Messages> receipts_;
  int groups_led_ = 0;

  std::mutex mutex_;
  std::list<Wait> waits_;
  std::optional<Report> first_failure_;
};

/// Sends and receives under one tag that are in flight together. Peers are world ranks. The caller
/// keeps the memory alive. Each call may throw LinkBroken.
class Messages {
 public:
  Messages(Links& links, int tag);
  Messages(const Messages&) = delete;
  Messages& operator=(const Messages&) = delete;
  ~Messages();

  void send(const at::Tensor& tensor, int peer);
  void receive(const at::Tensor& tensor, int peer);

  /// Receives `incoming[i]` from member i and sends it `outgoing[i]`, for each other member. Empty
  /// parts do not travel, and either list may be empty.
  void exchange(const Membership& group, const std::vector<at::Tensor>& incoming,
                const std::vector<at::Tensor>& outgoing);

  /// Waits for all that were started, or gives up when `stop` is requested.
  void wait(const std::stop_token& stop = {});

 private:
  using Start = c10::intrusive_ptr<c10d::Work> (c10d::Backend::*)(std::vector<at::Tensor>&, int,
                                                                  int);
  struct Message {
    c10::intrusive_ptr<c10d::Work> work;
    int peer = 0;
  };

  void start(Start how, const at::Tensor& tensor, int peer);

  Links* links_;
  int tag_;
  std::vector<Message> messages_;
};

}  // namespace lockstep
