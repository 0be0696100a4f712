// Settings, orders and sizers: all that is a plain function of its arguments.

#include <algorithm>
#include <numeric>
#include <random>

#include "expect.h"
#include "headrace/base/checksum.h"
#include "headrace/base/cores.h"
#include "headrace/base/settings.h"
#include "headrace/engine/crew_sizer.h"
#include "headrace/engine/task_sizer.h"
#include "headrace/formats/offset_table.h"
#include "headrace/order/mixture.h"
#include "headrace/order/permutation.h"
#include "headrace/stages/reorder.h"

namespace headrace {
namespace {

TEST(Settings, ByteSizesTakeDecimalAndBinaryUnits) {
  const std::vector<std::pair<const char*, uint64_t>> cases = {
      {"4096", 4096}, {"7b", 7}, {"2k", 2048}, {"512MB", 512'000'000}, {"1.5 GiB", 3ULL << 29}};
  for (const auto& [text, bytes] : cases) EXPECT_EQ(parse_byte_size(text, "size"), bytes);
  for (const char* text : {"", "0", "-1", "MB", "1x", "1kbb", "nan", "inf", "1e30", "0.1"}) {
    EXPECT_ERROR(kValue, "size must be a positive size", parse_byte_size(text, "size")) << text;
  }
}

TEST(Settings, TheTightestCgroupQuotaCounts) {
  const TemporaryFolder root;
  const auto cores = [&](std::string_view membership) {
    write_bytes(root / "membership", membership);
    return cgroup_cores(root / "membership", root.path()).value_or(0);
  };
  write_bytes(root / "cpu.max", "max 100000\n");
  write_bytes(root / "pod/cpu.max", "250000 100000\n");
  write_bytes(root / "pod/loose/cpu.max", "800000 100000\n");
  write_bytes(root / "pod/tight/cpu.max", "50000 100000\n");
  EXPECT_EQ(cores("0::/\n"), 0U);
  EXPECT_EQ(cores("0::/pod/loose\n"), 3U);
  EXPECT_EQ(cores("0::/pod/tight\n"), 1U);
  EXPECT_EQ(cores("0::/pod/not/mounted"), 3U);

  write_bytes(root / "cpu/cpu.cfs_quota_us", "-1\n");
  write_bytes(root / "cpu/cpu.cfs_period_us", "100000\n");
  write_bytes(root / "cpu/job/cpu.cfs_quota_us", "400000\n");
  write_bytes(root / "cpu/job/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(cores("5:memory:/pod\n4:cpu,cpuacct:/job\n"), 4U);
  EXPECT_EQ(cores("4:cpuset:/job\n3:cpu:/\n"), 0U);
  EXPECT_EQ(cores("nonsense"), 0U);
}

TEST(Text, ALongQuoteIsCutBetweenCharacters) {
  const std::string start(199, 'a');
  EXPECT_EQ(quote(start + "\u20ac"), "'" + start + "...'");
  EXPECT_EQ(quote("\xff\n"), "'\\xff\\x0a'");
}

TEST(Checksum, MatchesKnownValues) {
  EXPECT_EQ(riegeli_hash({}), 0x72c3b1e9c0139fe1U);
  EXPECT_EQ(riegeli_hash("abc"), 0x672fe946c18d0ed9U);
  EXPECT_EQ(masked_crc32c("123456789"), std::rotr(0xe3069283U, 15) + 0xa282ead8U);
}

TEST(OffsetTable, HoldsOffsetsBeyondFourGibibytes) {
  const std::vector<uint64_t> offsets = {0, (1ULL << 32) - 1, 1ULL << 32, 5ULL << 32 | 7,
                                         6ULL << 32};
  OffsetTable table;
  for (const uint64_t offset : offsets) table.push_back(offset);
  for (size_t i = 0; i < offsets.size(); ++i) EXPECT_EQ(table[i], offsets[i]);
}

Positions shuffled(Position length, uint32_t seed, const Positions& positions) {
  return make_shuffle(length, seed)->route(positions).branches.at(0).positions;
}

TEST(Permutation, MatchesGrain) {
  Positions two_epochs(20);
  std::iota(two_epochs.begin(), two_epochs.end(), 0);
  EXPECT_EQ(shuffled(10, 42, two_epochs),
            (Positions{8, 6, 7, 9, 0, 5, 1, 2, 4, 3, 12, 10, 19, 11, 15, 17, 16, 18, 14, 13}));
  EXPECT_EQ(shuffled(1'000'000, 0, {0, 1, 2, 3}), (Positions{645888, 526917, 784672, 665685}));
}

TEST(Permutation, IsABijection) {
  // At 65537 Grain's own shuffle repeats a record.
  for (const size_t length : {1, 2, 17, 256, 257, 65536, 65537, 65538}) {
    std::vector<uint64_t> indices(length);
    std::iota(indices.begin(), indices.end(), 0);
    std::vector<uint64_t> images = indices;
    Permutation(length - 1, 7).apply(images);
    std::sort(images.begin(), images.end());
    EXPECT_TRUE(images == indices) << length;
  }
}

TEST(Permutation, GivesAnIndexTheSameImageInAnyCompany) {
  std::mt19937_64 random(1);
  for (const Position length : {Position{3000}, Position{1} << 40, kInfinite}) {
    Positions positions(40);
    for (Position& position : positions) position = static_cast<Position>(random() % length);
    const Positions images = shuffled(length, 3, positions);
    for (size_t i = 0; i < positions.size(); ++i) {
      EXPECT_EQ(shuffled(length, 3, {positions[i]})[0], images[i]);
      EXPECT_TRUE(images[i] >= 0 && images[i] < length);
    }
  }
}

std::string turns(const Mixture& mixture, Position count) {
  std::string letters;
  for (Position at = 0; at < count; ++at) letters += "abc"[mixture.select(at).dataset];
  return letters;
}

TEST(Mixture, MatchesGrain) {
  EXPECT_EQ(turns(Mixture({250, 150, 100}), 10), "ababacabac");
  EXPECT_EQ(turns(Mixture({100, 200}), 6), "abbabb");
}

TEST(Mixture, TakesEachDatasetInOrderAndInItsShare) {
  const Positions shares = {99, 426, 100, 1};
  const Mixture mixture(shares);
  Positions taken(shares.size());
  for (Position at = 0; at < 626; ++at) {
    const Selection selection = mixture.select(at);
    ASSERT_EQ(selection.position, taken[selection.dataset]++);
  }
  EXPECT_EQ(taken, shares);
  EXPECT_EQ(Mixture({1LL << 61, 1LL << 61}).select(kInfinite).position, kInfinite / 2);
  EXPECT_EQ(Mixture({0, 1, 0}).select(7).dataset, 1U);
  EXPECT_ERROR(kValue, "cannot be negative", Mixture({2, -1}));
  EXPECT_ERROR(kValue, "with a weight", Mixture({0, 0}));
  EXPECT_ERROR(kValue, "too far apart", Mixture({1, kInfinite}));
}

// The size that a sizer settles on for slots of a steady cost.
TaskSize settled(Nanoseconds time, size_t bytes, const TaskSizer::Bounds& bounds) {
  TaskSizer sizer;
  for (int task = 0; task < 20; ++task) {
    const size_t slots = sizer.choose(bounds).slots;
    sizer.record({slots, time * static_cast<Nanoseconds>(slots), bytes, bytes * slots});
  }
  return sizer.choose(bounds);
}

TEST(TaskSizer, GroupsCheapSlotsAndLeavesCostlyOnesAlone) {
  const TaskSizer::Bounds bounds{1, SIZE_MAX, 64 << 20};
  EXPECT_EQ(TaskSizer().choose(bounds).slots, 1U);
  EXPECT_GT(settled(100, 8, bounds).slots, 1000U);
  EXPECT_EQ(settled(50 * kMillisecond, 8, bounds).slots, 1U);
  EXPECT_EQ(settled(100, 100 << 20, bounds).slots, 1U);
  EXPECT_EQ(settled(100, 8, {1, 30, 64 << 20}).slots, 30U);
}

TEST(TaskSizer, KeepsToWholeBatchesWithinItsMemory) {
  constexpr size_t kMemory = 1 << 20;
  for (const size_t bytes : {0, 1, 1000, 20'000, 100'000, 5'000'000}) {
    const TaskSize size = settled(1000, bytes, {48, SIZE_MAX, kMemory});
    EXPECT_LE(size.slots * bytes, std::max(kMemory, bytes)) << bytes;
    EXPECT_EQ(size.slots % size.block_slots, 0U) << bytes;
    EXPECT_EQ(size.block_slots % 48 == 0, 48 * bytes <= kMemory) << bytes;
  }
}

TEST(TaskSizer, ShrinksAtOnceWhenSlotsGrow) {
  TaskSizer sizer;
  sizer.record({10'000, kMillisecond, 8, 80'000});
  sizer.record({2, kMicrosecond, 8 << 20, 16 << 20});
  EXPECT_EQ(sizer.choose({1, SIZE_MAX, 16 << 20}).slots, 1U);
}

// Plays rounds in which each thread makes one slot, and returns the usual size of the crew. A call
// takes a millisecond, and at most `parallel` of them advance at once.
size_t usual_crew(CrewSizer sizer, size_t parallel, Nanoseconds cpu_time, bool starved = true) {
  std::vector<size_t> sizes;
  Nanoseconds now = 0;
  while (sizes.size() < 4000) {
    const size_t size = sizes.emplace_back(sizer.size());
    if (starved) sizer.consumer_starved();
    for (size_t i = 0; i < size; ++i) sizer.task_started(now);
    now += kMillisecond * static_cast<Nanoseconds>((size + parallel - 1) / parallel);
    for (size_t i = 0; i < size; ++i) sizer.task_finished(now, 1, cpu_time);
  }
  std::sort(sizes.begin(), sizes.end());
  return sizes[sizes.size() / 2];
}

TEST(CrewSizer, KeepsOnlyTheThreadsThatRaiseTheRate) {
  EXPECT_EQ(usual_crew({16, 8}, 1, kMillisecond), 1U) << "code that holds the host's lock";
  EXPECT_EQ(usual_crew({16, 8}, 8, kMillisecond), 8U) << "code that computes without it";
  EXPECT_EQ(usual_crew({16, 2}, 99, kMicrosecond), 16U) << "code that waits";
  EXPECT_EQ(usual_crew({3, 8}, 99, kMicrosecond), 3U) << "the user's limit";
  EXPECT_EQ(usual_crew({16, 8}, 99, kMicrosecond, false), 1U) << "a consumer that never waits";
}

}  // namespace
}  // namespace headrace
