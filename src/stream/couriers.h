#pragma once

#include <future>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "stream/dispatcher.h"

namespace lockstep::stream {

/// The threads of a trainer's side: one that watches the folder, and one for each replica, which
/// keeps a Link to it and carries the dispatcher's samples. So a replica that hangs holds up only
/// its own thread. They run for as long as this lives.
class Couriers {
 public:
  Couriers(const Recipe& recipe, StateOrigin expected, Dispatcher& dispatcher);
  Couriers(const Couriers&) = delete;
  Couriers& operator=(const Couriers&) = delete;
  ~Couriers();

 private:
  void watch_folder();
  void attend(Replica& replica);
  /// Returns only to stop. It shortens `pause` once the replica has answered.
  void carry(Replica& replica, Link& link, Duration& pause);
  void send_requests(Replica& replica, Link& link);

  Path folder_;
  std::vector<std::string> named_replicas_;
  Duration patience_;  ///< With a replica that is alive but gives no answer.
  LinkOptions options_;
  Dispatcher& dispatcher_;
  Alarm stop_;
  std::map<const Replica*, std::future<void>> attending_;
  std::jthread watcher_;
};

}  // namespace lockstep::stream
