#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <random>
#include <thread>

#include "headrace/base/host.h"
#include "headrace/io/transfer.h"

namespace headrace {
namespace {

constexpr uint64_t kObjectBytes = uint64_t{9} << 20;

char byte_at(uint64_t offset) { return static_cast<char>(offset % 251); }

// Answers each transfer on a thread of its own.
class CountingStore final : public StoreClient {
 public:
  void start(const TransferPtr& transfer) override {
    ++requests;
    spawn_native("test-store", [transfer] {
      const auto [offset, size] = transfer->request().extent;
      auto bytes = std::make_shared<Buffer>(size);
      for (uint64_t i = 0; i < size; ++i) bytes->data()[i] = byte_at(offset + i);
      transfer->finish({std::move(bytes), {kObjectBytes, "tag"}});
    });
  }

  std::atomic<int> requests{0};
};

class RemoteFileTest : public testing::Test {
 protected:
  void SetUp() override {
    install_store_client(&store_);
    file_ = open_file(FilePath("test://bucket/object"));
    store_.requests = 0;
  }
  void TearDown() override { install_store_client(nullptr); }

  bool reads_right(Extent extent) const {
    uint64_t at = extent.offset;
    return std::ranges::all_of(read_string(*file_, extent),
                               [&](char byte) { return byte == byte_at(at++); });
  }

  CountingStore store_;
  FilePtr file_;
};

TEST_F(RemoteFileTest, MergesNeighboursAndAsksOnlyForWhatIsNotHeld) {
  const std::vector<Extent> extents{{0, 10}, {1000, 10}, {500'000, 10}};
  const Fetches held([&] { file_->will_read(extents); });
  EXPECT_TRUE(reads_right({500, 20}));
  EXPECT_EQ(store_.requests, 2);
  EXPECT_TRUE(reads_right({0, 600'000}));
  EXPECT_EQ(store_.requests, 4);
  held.wait();
}

TEST_F(RemoteFileTest, SplitsALongReadAndRefusesOnePastTheEnd) {
  EXPECT_TRUE(reads_right({7, uint64_t{5} << 20}));
  EXPECT_EQ(store_.requests, 2);
  EXPECT_THROW(read_string(*file_, {kObjectBytes - 1, 2}), DataError);
}

TEST_F(RemoteFileTest, ThreadsShareOverlappingTransfers) {
  std::vector<std::jthread> threads(3);
  for (size_t seed = 0; seed < threads.size(); ++seed) {
    threads[seed] = std::jthread([this, seed] {
      std::mt19937_64 random(seed);
      const auto some = [&] { return Extent{random() % 2000 * 500, random() % 20 * 500}; };
      std::deque<Fetches> held;
      for (int round = 0; round < 60; ++round) {
        const std::vector<Extent> extents{some(), some(), some(), some()};
        held.emplace_back([&] { file_->will_read(extents); }).wait();
        for (const Extent& extent : {extents[0], extents[3], some()})
          EXPECT_TRUE(reads_right(extent));
        if (held.size() > 2) held.pop_front();
      }
    });
  }
}

}  // namespace
}  // namespace headrace
