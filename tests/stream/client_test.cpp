#include "stream/client.h"

#include <netinet/in.h>

#include "stream/replicas.h"
#include "support/scoped_variable.h"

namespace lockstep::stream {
namespace {

const Ids kIds{3, 1, 4};

std::string failures_in(const StateClient& client) { return client.report()["replicas"].dump(); }

TEST(Client, TouchesNothingUntilItIsAsked) {
  const Job job;
  EXPECT_EQ(job.client().report()["samples"], 0);
  EXPECT_FALSE(std::filesystem::exists(job.folder()));
}

TEST(Client, GetsSamplesOfSeveralPiecesByEitherRoute) {
  for (const auto& [transports, route] : {std::pair("all", "shared memory"), {"tcp", "network"}}) {
    const testing::ScopedVariable chosen("UCX_TLS", transports);
    Job job;
    job.origin = small_origin(/*width=*/150'001);
    job.recipe.precision = Precision::bf16;
    const WorkingReplica replica(job, "a");
    StateClient client = job.client();
    for (const Ids& ids : {Ids(16, 7), kIds}) {
      EXPECT_TRUE(client.fetch(ids).planes.equal(states_of(ids, job.origin).to(at::kBFloat16)));
    }
    EXPECT_EQ(client.report()["replicas"][0]["route"], route);
    EXPECT_EQ(client.report()["bytes"], 19 * 2 * 150'001 * 2);
  }
}

TEST(Client, ReusesMemoryOnlyOnceTheTrainerHasLetGo) {
  const Job job;
  const WorkingReplica replica(job, "a");
  at::Tensor kept;
  {
    StateClient client = job.client();
    kept = client.fetch(kIds).planes;
    std::set<void*> buffers;
    for (int64_t id = 0; id < 20; ++id) buffers.insert(client.fetch({id, 0, 0}).planes.data_ptr());
    EXPECT_LE(buffers.size(), 2);
  }
  EXPECT_TRUE(kept.equal(states_of(kIds)));
}

TEST(Client, AsksAheadForAtMostPrefetchSamplesAndForEachOnce) {
  Job job;
  job.recipe.stream.prefetch = 2;
  ManualReplica replica(job, "a");
  StateClient client = job.client();
  for (const int64_t id : {1, 1, 2, 3}) client.prefetch({id});
  for (const int64_t id : {1, 2}) {
    const Order order = replica.take();
    EXPECT_EQ(order.request.ids, Ids{id});
    replica.fill(order);
  }
  for (const int64_t id : {2, 1}) EXPECT_TRUE(client.fetch({id}).planes.equal(states_of({id})));
  EXPECT_FALSE(replica.server.next_order(50ms));
  EXPECT_EQ(client.report()["prefetched"], 2);
}

TEST(Client, ManyThreadsAndTrainersShareAPoolOfTwoSlots) {
  Job job;
  job.recipe.serve.slots = 2;
  const WorkingReplica replica(job, "a");
  std::array<StateClient, 2> clients{job.client(), job.client()};
  std::vector<std::jthread> threads(6);
  for (int64_t thread = 0; thread < std::ssize(threads); ++thread) {
    threads[thread] = std::jthread([&client = clients[thread % 2], thread] {
      for (int64_t id = 0; id < 20; ++id) {
        if (id < 19) client.prefetch({thread, id + 1});
        EXPECT_TRUE(client.fetch({thread, id}).planes.equal(states_of({thread, id})));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(replica.served, 120);
}

TEST(Client, TakesTurnsAmongListedAndNamedReplicas) {
  Job job;
  const WorkingReplica listed(job, "a");
  const WorkingReplica named(job, "b");
  std::filesystem::remove(named.announcement.path());
  job.recipe.stream.replicas = {to_string(named.server.address())};
  StateClient client = job.client();
  ASSERT_TRUE(eventually([&] {
    client.fetch(kIds);
    return listed.served > 0 && named.served > 0;
  }));
  const int64_t before = named.served;
  for (int sample = 0; sample < 10; ++sample) client.fetch(kIds);
  EXPECT_EQ(named.served - before, 5);
}

TEST(Client, WaitsForTheFirstReplicaAndForItsRestartOnAnotherPort) {
  const Job job;
  StateClient client = job.client();
  ::testing::internal::CaptureStderr();
  auto fetched = fetch_later(client, kIds);
  EXPECT_EQ(fetched.wait_for(1s), std::future_status::timeout);
  std::optional<ManualReplica> doomed(std::in_place, job, "a");
  EXPECT_EQ(doomed->take().request.ids, kIds);
  const WorkingReplica restarted(job, "a");
  doomed.reset();
  EXPECT_TRUE(fetched.get().planes.equal(states_of(kIds)));
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              AllOf(HasSubstr("waiting up to 30 s for a replica"), HasSubstr("retrying 1 sample")));
  EXPECT_EQ(client.report()["retries"], 1);
}

/// The fault's replica is the only one at first, so it is sure to be asked.
std::string failure_survived(const FaultyReplica::Spoil& spoil, int64_t timeout_seconds = 30) {
  Job job;
  job.recipe.stream.timeout_seconds = timeout_seconds;
  const FaultyReplica faulty(job, "faulty", spoil);
  StateClient client = job.client();
  client.prefetch(kIds);
  EXPECT_TRUE(eventually([&] { return faulty.requests() > 0; }));
  const WorkingReplica sound(job, "sound");
  EXPECT_TRUE(client.fetch(kIds).planes.equal(states_of(kIds)));
  EXPECT_GE(client.report()["retries"], 1);
  return failures_in(client);
}

TEST(Client, AsksAnotherReplicaAfterABadReply) {
  EXPECT_THAT(failure_survived([](auto&, std::byte* slot) { slot[100] ^= std::byte{1}; }),
              HasSubstr("arrived damaged"));
  EXPECT_THAT(failure_survived([](auto& reply, std::byte*) { ++reply->ids_digest; }),
              HasSubstr("states of other tokens"));
  EXPECT_THAT(failure_survived([](auto& reply, std::byte*) { reply->slot = 1; }),
              HasSubstr("outside its pool"));
}

TEST(Client, AsksAnotherReplicaWhenOneHangs) {
  EXPECT_THAT(failure_survived([](auto& reply, std::byte*) { reply.reset(); }, 5),
              HasSubstr("silent for 1.25 s"));
}

TEST(Client, WaitsForASlowReplicaUntilAnotherIsIdle) {
  Job job;
  job.recipe.stream.timeout_seconds = 5;
  ManualReplica slow(job, "slow");
  StateClient client = job.client();
  client.prefetch(kIds);
  slow.take();
  EXPECT_FALSE(slow.server.next_order(1500ms));
  EXPECT_EQ(client.report()["retries"], 0);
  const WorkingReplica idle(job, "idle");
  EXPECT_TRUE(client.fetch(kIds).planes.equal(states_of(kIds)));
  EXPECT_THAT(failures_in(client), HasSubstr("too busy"));
}

TEST(Client, GivesUpWithEachReplicasLastFailure) {
  Job job;
  job.recipe.stream.timeout_seconds = 1;
  const FaultyReplica faulty(job, "faulty", [](auto& reply, std::byte*) { ++reply->checksum; });
  // Bound but not listening, it refuses connections and keeps the port from anyone else.
  const Descriptor bound(socket(AF_INET, SOCK_STREAM, 0));
  const sockaddr_in loopback{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  ASSERT_EQ(bind(bound.number(), reinterpret_cast<const sockaddr*>(&loopback), sizeof loopback), 0);
  const Announcement dead(job.folder(), "dead", local_address(bound));
  StateClient client = job.client();
  client.prefetch(kIds);
  ASSERT_TRUE(eventually([&] { return faulty.requests() > 1; }));
  EXPECT_THAT(error_of([&] { client.fetch(kIds); }),
              AllOf(HasSubstr("3 tokens within 1 s (stream.timeout_seconds)"),
                    ::testing::ContainsRegex("replica faulty at [^\n]*arrived damaged"),
                    ::testing::ContainsRegex("replica dead at [^\n]*cannot connect")));
}

TEST(Client, StopsAtOnceForTheStatesOfAnotherTarget) {
  const Job job;
  ServerOptions options = job.options();
  options.origin.capture_layers = {3, 4};
  const WorkingReplica other(job, "other", options);
  EXPECT_THAT(error_of([&] { job.client().fetch(kIds); }),
              AllOf(HasSubstr("replica other at"), HasSubstr("captures layers [3, 4]")));

  const Job second;
  const FaultyReplica changed(second, "changed",
                              [](auto& reply, std::byte*) { reply->origin.target.body = "new"; });
  StateClient client = second.client();
  EXPECT_THAT(error_of([&] { client.fetch(kIds); }), HasSubstr("other weights"));
  EXPECT_EQ(client.report()["retries"], 0);
}

TEST(Client, RefusesReplicasThatDifferInPrecision) {
  const Job job;
  ServerOptions options = job.options();
  options.precision = Precision::bf16;
  const WorkingReplica exact(job, "a");
  const WorkingReplica rounded(job, "b", options);
  StateClient client = job.client();
  EXPECT_THAT(error_of([&] { eventually([&] { return !client.fetch(kIds).planes.defined(); }); }),
              HasSubstr("give all replicas the same recipe"));
}

TEST(Client, SaysWhyItIsRefusedWithoutShowingTheToken) {
  const Job job;
  const WorkingReplica replica(job, "a");
  {
    StateClient client = job.client();
    EXPECT_THAT(error_of([&] { client.fetch(Ids(17)); }), HasSubstr("serve.max_tokens is 16"));
    EXPECT_THAT(error_of([&] { client.fetch({-1}); }), HasSubstr("-1 is outside"));
    EXPECT_TRUE(client.fetch(kIds).planes.equal(states_of(kIds)));
  }
  const testing::ScopedVariable token(kTokenVariable, "mistaken");
  EXPECT_THAT(error_of([&] { job.client().fetch(kIds); }),
              AllOf(HasSubstr("no replica lets this trainer in"), HasSubstr("token is not"),
                    ::testing::Not(HasSubstr("mistaken"))));
}

}  // namespace
}  // namespace lockstep::stream
