#include "stream/protocol.h"

#include <sys/stat.h>

#include <cstring>
#include <random>

#include "base/checksum.h"
#include "stream/kernels/kernels.h"
#include "stream/replicas.h"
#include "support/scoped_variable.h"

namespace lockstep::stream {
namespace {

std::vector<Message> one_of_each() {
  return {Hello{"secret"},
          Welcome{small_origin(), 16, 3, 4, 4096, {std::string("a\0b", 3), "key", 1U << 31}},
          Request{7, {0, 99, 4'000'000'000}},
          Reply{7, small_origin(), Precision::bf16, ~uint64_t{0}, 3, 12345},
          Release{3},
          Refusal{7, "no"},
          Heartbeat{}};
}

TEST(Protocol, HasAFixedLayout) {
  EXPECT_EQ(encode(Request{1, {258}}),
            std::string("LKST\1\0\2\0\20\0\0\0\1\0\0\0\0\0\0\0\1\0\0\0\2\1\0\0", 28));
}

TEST(Protocol, ReadsBackEveryMessageOnceAllOfItHasCome) {
  for (const Message& message : one_of_each()) {
    const std::string bytes = encode(message);
    for (size_t size = 0; size < bytes.size(); ++size) {
      EXPECT_FALSE(parse_frame(bytes.substr(0, size), 3));
    }
    const Frame frame = parse_frame(bytes + "LK", 3).value();
    EXPECT_EQ(frame.bytes, bytes.size());
    EXPECT_EQ(encode(frame.message), bytes);
  }
}

TEST(Protocol, RefusesByTheHeaderAlone) {
  const auto error_with = [](const Message& message, size_t place, char value) {
    std::string header = encode(message).substr(0, kFrameHeaderBytes);
    header[place] = value;
    return error_of([&] { parse_frame(header, 2); });
  };
  EXPECT_THAT(error_with(Hello{}, 0, 'G'), HasSubstr("does not speak"));
  EXPECT_THAT(error_with(Hello{}, 4, 2), HasSubstr("version 2 of the protocol, not 1"));
  EXPECT_THAT(error_with(Hello{}, 6, 7), HasSubstr("unknown kind 7"));
  EXPECT_THAT(error_with(Hello{}, 11, 127), HasSubstr("the most is 131072"));
  EXPECT_THAT(error_with(Request{1, {1, 2, 3}}, 0, 'L'), HasSubstr("3 tokens, and the most is 2"));
}

TEST(Protocol, AMutatedFrameIsRefusedOrMeansExactlyItsBytes) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): the test must repeat
  int refused = 0;
  for (const Message& message : one_of_each()) {
    for (int draw = 0; draw < 500; ++draw) {
      std::string bytes = encode(message);
      for (int edit = 0; edit <= draw % 3; ++edit) {
        bytes[random() % bytes.size()] = static_cast<char>(random() >> (random() % 32));
      }
      try {
        const std::optional<Frame> frame = parse_frame(bytes, 16);
        EXPECT_TRUE(!frame || encode(frame->message) == bytes.substr(0, frame->bytes));
      } catch (const ProtocolError&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(Payload, EveryKernelCopiesAndAgreesWithThePackagedXxHash) {
  std::vector<HashAndCopy*> kernels{hash_and_copy_baseline};
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) kernels.push_back(hash_and_copy_avx2);
  if (__builtin_cpu_supports("avx512f")) kernels.push_back(hash_and_copy_avx512);
#endif
  const at::Tensor noise = (at::arange(50'000) * 2654435761 % 251).to(at::kByte);
  const auto* source = static_cast<const std::byte*>(noise.data_ptr()) + 1;
  for (HashAndCopy* kernel : kernels) {
    for (const size_t size : {0, 1, 240, 4096, 8191, 8192, 8193, 40'001}) {
      const at::Tensor copy = at::zeros_like(noise);
      auto* destination = static_cast<std::byte*>(copy.data_ptr());
      EXPECT_EQ(kernel(source, size, destination), checksum(std::span(source, size)));
      EXPECT_EQ(kernel(source, size, nullptr), checksum(std::span(source, size)));
      EXPECT_EQ(std::memcmp(source, destination, size), 0);
      EXPECT_EQ(destination[size], std::byte{0});
    }
  }
}

TEST(Address, ReadsHostsWithAndWithoutAPort) {
  EXPECT_EQ(parse_address("node-1", "key"), (Address{"node-1", 0}));
  EXPECT_EQ(parse_address("127.0.0.1:80", "key"), (Address{"127.0.0.1", 80}));
  EXPECT_EQ(parse_address("::1", "key"), (Address{"::1", 0}));
  EXPECT_EQ(to_string(parse_address("[::1]:80", "key")), "[::1]:80");
  for (const char* text : {"", ":80", "a:", "a:65536", "a:-1", "a:8o", "a b", "http://a:80"}) {
    EXPECT_THAT(error_of([&] { parse_address(text, "key"); }), HasSubstr("key: '")) << text;
  }
  EXPECT_THAT(error_of([] { parse_replica_address("a", "key"); }), HasSubstr("has no port"));
}

TEST(Token, AllWhoRaceToMakeItGetTheSamePrivateOne) {
  const Job job;
  std::vector<std::future<std::string>> racers(8);
  for (auto& racer : racers) racer = std::async(std::launch::async, job_token, job.folder());
  for (auto& racer : racers) {
    const std::string token = racer.get();
    EXPECT_EQ(token + "\n", read_file(job.folder() / "token"));
    EXPECT_EQ(token.size(), 64);
  }
  EXPECT_EQ(std::filesystem::status(job.folder() / "token").permissions(),
            std::filesystem::perms(0600));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(job.folder()), {}), 1);
  EXPECT_NE(job_token(job.folder()), job_token(Job().folder()));

  chmod((job.folder() / "token").c_str(), 0644);
  EXPECT_THAT(error_of([&] { job_token(job.folder()); }), HasSubstr("other users have access"));
}

TEST(Token, TheVariableComesFirstAndCannotBeEmpty) {
  const Job job;
  const testing::ScopedVariable given(kTokenVariable, "given");
  EXPECT_EQ(job_token(job.folder()), "given");
  EXPECT_FALSE(std::filesystem::exists(job.folder()));
  const testing::ScopedVariable empty(kTokenVariable, "");
  EXPECT_THAT(error_of([&] { job_token(job.folder()); }), HasSubstr("has 0 bytes"));
}

TEST(Token, OnlyTheWholeOfItMatches) {
  EXPECT_TRUE(is_same_token("abc", "abc"));
  for (const char* given : {"", "ab", "abd", "xbc", "abcd"}) {
    EXPECT_FALSE(is_same_token(given, "abc")) << given;
  }
}

TEST(Folder, ListsAnnouncementsAndNamesWhatItCannotRead) {
  const Job job;
  EXPECT_TRUE(list_replicas(job.folder()).problems.empty());
  std::optional<Announcement> first(std::in_place, job.folder(), "a", Address{"127.0.0.1", 1});
  std::optional<Announcement> successor(std::in_place, job.folder(), "a", Address{"127.0.0.1", 2});
  first.reset();
  job.scratch.write("replicas/newer.json", R"({"version": 2, "address": "127.0.0.1:3"})");
  job.scratch.write("replicas/far.json",
                    R"({"version": 1, "address": "127.0.0.1:4", "host": "another-host"})");
  job.scratch.write("replicas/torn.json", R"({"version": 1, "addr)");

  const FolderListing listing = list_replicas(job.folder());
  ASSERT_EQ(listing.replicas.size(), 1);
  EXPECT_EQ(listing.replicas[0].address.port, 2);
  EXPECT_THAT(listing.problems,
              ::testing::UnorderedElementsAre(HasSubstr("newer.json"), HasSubstr("torn.json"),
                                              HasSubstr("only on the loopback of another-host")));
  successor.reset();
  EXPECT_TRUE(list_replicas(job.folder()).replicas.empty());
  EXPECT_THAT(error_of([] { check_replica_name("../a"); }), HasSubstr("cannot name a replica"));
}

}  // namespace
}  // namespace lockstep::stream
