#include "ops/memory.h"

#include <sys/resource.h>

#include <algorithm>
#include <cstring>
#include <thread>

#include "base/error.h"
#include "base/random.h"
#include "ops/block_pool.h"
#include "ops/compare.h"

namespace lockstep::ops {
namespace {

TEST(MemoryAccount, CountsRequestedBytesExactly) {
  for (const c10::Device device : {at::kCPU, at::kMeta}) {
    MemoryAccount account(device);
    const at::Tensor kept = at::empty({3}, device);
    at::empty({1'000'001}, device).reset();
    EXPECT_EQ(account.live_bytes(), 12);
    EXPECT_EQ(account.peak_bytes(), 4'000'016);
    account.reset_peak();
    EXPECT_EQ(account.peak_bytes(), 12);
  }
}

TEST(MemoryAccount, ChargesItsOwnThreadWhoeverFrees) {
  const MemoryAccount account(at::kCPU);
  at::Tensor mine = at::empty({10});
  at::Tensor theirs;
  std::jthread([&] {
    const MemoryAccount other(at::kCPU);
    theirs = at::empty({100});
    mine.reset();
    EXPECT_EQ(other.live_bytes(), 400);
  }).join();
  EXPECT_EQ(account.live_bytes(), 0);
  theirs.reset();
  EXPECT_EQ(account.live_bytes(), 0);
}

TEST(CachingAllocator, AWarmStepTouchesNoNewPage) {
  install_caching_allocator();
  const ThreadCount one(1);
  const auto faults_in_step = [] {
    rusage before{};
    rusage after{};
    getrusage(RUSAGE_THREAD, &before);
    for (const int64_t size : {10 << 20, 3 << 20, 9 << 20}) at::ones({size}).reset();
    getrusage(RUSAGE_THREAD, &after);
    return after.ru_minflt - before.ru_minflt;
  };
  faults_in_step();
  EXPECT_LT(faults_in_step(), 10);
}

TEST(BlockPool, BlocksNeverOverlapAndChangingSizesDoNotPileUp) {
  struct Block {
    std::byte* start;
    size_t size;
    std::byte mark;
  };
  BlockPool pool(1 << 18);
  auto random = [index = 0]() mutable { return random_bits(3, index++); };
  std::vector<Block> blocks;
  size_t live = 0;
  size_t most_live = 0;
  for (int turn = 0; turn < 20'000; ++turn) {
    if (blocks.size() == 100) {
      std::swap(blocks[random() % blocks.size()], blocks.back());
      const Block block = blocks.back();
      blocks.pop_back();
      ASSERT_EQ(std::count(block.start, block.start + block.size, block.mark), block.size);
      pool.give_back(block.start, block.size);
      live -= block.size;
    }
    const size_t size = 1 + (random() % 8000);
    blocks.push_back({pool.take(size), size, static_cast<std::byte>(turn)});
    ASSERT_EQ(reinterpret_cast<uintptr_t>(blocks.back().start) % BlockPool::kAlignment, 0);
    std::memset(blocks.back().start, turn, size);
    most_live = std::max(most_live, live += size);
  }
  EXPECT_LT(pool.held_bytes(), most_live * 5 / 4);
}

TEST(BlockPool, OutgrownSegmentsAreReturnedToTheSystem) {
  BlockPool pool(1 << 16);
  for (size_t size = 1 << 20; size <= 8 << 20; size += 1 << 20)
    pool.give_back(pool.take(size), size);
  EXPECT_EQ(pool.held_bytes(), 8 << 20);
}

TEST(BlockPool, AnImpossibleSizeIsAnError) {
  EXPECT_THROW(BlockPool(1 << 16).take(size_t{1} << 60), Error);
}

}  // namespace
}  // namespace lockstep::ops
