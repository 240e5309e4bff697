#include "stream/server.h"

#include <csignal>
#include <iterator>
#include <set>
#include <sstream>

#include "stream/replicas.h"
#include "support/scoped_variable.h"

namespace lockstep::stream {
namespace {

/// A trainer that says what the test tells it to.
class RawTrainer {
 public:
  explicit RawTrainer(const ManualReplica& replica)
      : channel_(connect_to(replica.server.address(), Deadline(kLongWait))) {}

  static RawTrainer welcomed_by(const ManualReplica& replica) {
    RawTrainer trainer(replica);
    trainer.say(Hello{replica.options.token});
    trainer.hear<Welcome>();
    return trainer;
  }

  void say(const Message& message) { channel_.send(message, Deadline(kLongWait)); }
  void say_bytes(std::string_view bytes) {
    send(channel_.socket().number(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }

  template <typename Kind>
  Kind hear() {
    const Deadline deadline(kLongWait);
    while (true) {
      const Message message = channel_.receive(deadline);
      if (!std::holds_alternative<Heartbeat>(message)) return std::get<Kind>(message);
    }
  }

 private:
  Channel channel_;
};

TEST(SlotLedger, KeepsASlotThatIsBeingFilledForADeadTrainer) {
  SlotLedger ledger(1, 2);
  EXPECT_TRUE(ledger.enqueue(1, {1}) && ledger.enqueue(1, {2}) && ledger.enqueue(2, {3}));
  EXPECT_FALSE(ledger.enqueue(1, {4}));
  EXPECT_EQ(ledger.take().value().request.number, 1);
  EXPECT_FALSE(ledger.release(1, 0));
  ledger.forget(1);
  EXPECT_FALSE(ledger.take());
  EXPECT_FALSE(ledger.lend(0, {}));
  EXPECT_EQ(ledger.take().value().request.number, 3);
  EXPECT_TRUE(ledger.lend(0, {}));
  EXPECT_FALSE(ledger.release(1, 0));
  EXPECT_TRUE(ledger.release(2, 0));
  EXPECT_EQ(ledger.credits_spent(2), 0);
}

TEST(Server, ReusesASlotOnlyOnceItIsReleasedOrItsTrainerIsGone) {
  Job job;
  job.recipe.serve.slots = 1;
  ManualReplica replica(job, "a");
  RawTrainer first = RawTrainer::welcomed_by(replica);
  std::optional second = RawTrainer::welcomed_by(replica);
  first.say(Request{1, {1}});
  replica.fill(replica.take());
  const auto reply = first.hear<Reply>();
  second->say(Request{1, {2}});
  EXPECT_FALSE(replica.server.next_order(100ms));

  first.say(Release{reply.slot});
  replica.fill(replica.take());
  EXPECT_EQ(second->hear<Reply>().ids_digest, digest_of_ids(Ids{2}));
  first.say(Request{2, {3}});
  second.reset();
  EXPECT_EQ(replica.take().request.ids, Ids{3});
}

TEST(Server, TakesBackTheSlotsOfATrainerThatHangs) {
  Job job;
  job.recipe.serve.slots = 1;
  ServerOptions options = job.options();
  options.lease = 1ms;
  ManualReplica replica(job, "a", options);
  RawTrainer hung = RawTrainer::welcomed_by(replica);
  hung.say(Request{1, {1}});
  replica.fill(replica.take());
  RawTrainer next = RawTrainer::welcomed_by(replica);
  next.say(Request{1, {2}});
  EXPECT_EQ(replica.take().request.ids, Ids{2});
  hung.hear<Reply>();
  EXPECT_THAT(error_of([&] { hung.hear<Reply>(); }), HasSubstr("closed"));
}

TEST(Server, RefusesWhatIsWrongAndServesOn) {
  const Job job;
  ManualReplica replica(job, "a");
  const auto refusal_of = [](RawTrainer trainer, const std::string& bytes) {
    trainer.say_bytes(bytes);
    return trainer.hear<Refusal>().reason;
  };
  const auto as_stranger = [&](const std::string& bytes) {
    return refusal_of(RawTrainer(replica), bytes);
  };
  const auto as_trainer = [&](const std::string& bytes) {
    return refusal_of(RawTrainer::welcomed_by(replica), bytes);
  };
  EXPECT_THAT(as_stranger(encode(Hello{"guess"})), HasSubstr("token is not this job's"));
  EXPECT_THAT(as_stranger(encode(Release{})), HasSubstr("token is not this job's"));
  EXPECT_THAT(as_stranger(encode(Request{1, {1}})), HasSubstr("the most is 0"));
  EXPECT_THAT(as_stranger("GET / HTTP/1.1\r\n\r\n"), HasSubstr("does not speak"));
  EXPECT_THAT(as_trainer(encode(Request{1, Ids(17)})), HasSubstr("17 tokens, and the most is 16"));
  EXPECT_THAT(as_trainer(std::string("LKST\1\0\2\0\xff\xff\xff\xff", 12)),
              HasSubstr("the most is 16"));
  EXPECT_THAT(as_trainer(encode(Request{1, {100}})), HasSubstr("100 is beyond"));
  EXPECT_THAT(as_trainer(encode(Request{1, {}})), HasSubstr("no tokens"));
  EXPECT_THAT(as_trainer(encode(Release{0})), HasSubstr("not this trainer's"));
  const std::string request = encode(Request{1, {1}});
  EXPECT_THAT(as_trainer(request + request + request + request), HasSubstr("beyond the 3 credits"));

  StateClient client = job.client();
  auto fetched = fetch_later(client, Ids(16, 99));
  replica.fill(replica.take());
  EXPECT_TRUE(fetched.get().planes.equal(states_of(Ids(16, 99))));
}

/// The addresses that this process listens on, as the kernel's tables spell them.
std::multiset<std::string> listening_hosts() {
  std::set<std::string> own_sockets;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed_meanwhile;
    own_sockets.insert(std::filesystem::read_symlink(entry, closed_meanwhile));
  }
  std::multiset<std::string> hosts;
  for (const char* table : {"/proc/self/net/tcp", "/proc/self/net/tcp6"}) {
    if (!std::filesystem::exists(table)) continue;
    std::istringstream lines(read_file(table));
    for (std::string line; std::getline(lines, line);) {
      std::istringstream words(line);
      const std::vector<std::string> row(std::istream_iterator<std::string>(words), {});
      if (row[3] == "0A" && own_sockets.contains("socket:[" + row[9] + "]")) {
        hosts.insert(row[1].substr(0, row[1].find(':')));
      }
    }
  }
  return hosts;
}

TEST(Server, NeitherSideNorItsUcxListensBeyondLoopback) {
  const testing::ScopedVariable site_setting("UCX_NET_DEVICES", "all");
  const Job job;
  const WorkingReplica replica(job, "a");
  StateClient client = job.client();
  client.fetch({1});
  // The replica's socket, and one of UCX's on each side.
  EXPECT_THAT(listening_hosts(), AllOf(::testing::SizeIs(3), ::testing::Each("0100007F")));
}

std::vector<sighandler_t> handlers_of_faults() {
  std::vector<sighandler_t> handlers;
  for (const int signal : {SIGHUP, SIGSEGV, SIGBUS, SIGILL, SIGFPE}) {
    struct sigaction action{};
    sigaction(signal, nullptr, &action);
    handlers.push_back(action.sa_handler);
  }
  return handlers;
}

/// Before any test has loaded UCX. They are the defaults, or a sanitizer's.
const std::vector<sighandler_t> kHandlersAtStart = handlers_of_faults();

TEST(Server, UcxLeavesTheSignalsAlone) {
  require_transport();
  EXPECT_EQ(handlers_of_faults(), kHandlersAtStart);
}

TEST(Transport, AReadOverTcpFailsWhenTheOwnerIsGone) {
  const testing::ScopedVariable transports("UCX_TLS", "tcp");
  const Interface loopback{.name = "lo"};
  const Alarm stop;
  std::vector<std::byte> buffer(kPieceBytes + 1);
  auto memory = share_memory(loopback, buffer.size());
  const auto reader = open_memory(loopback, memory->description(), 1s, stop);
  reader->read(0, 1, buffer);
  memory.reset();
  EXPECT_THAT(error_of([&] { reader->read(0, buffer.size(), buffer); }), HasSubstr("UCX"));
}

}  // namespace
}  // namespace lockstep::stream
