#include "headrace/stages/block_shuffle.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "headrace/base/fork.h"
#include "headrace/order/draws.h"
#include "headrace/order/permutation.h"
#include "headrace/plan/narrowing.h"

namespace headrace {
namespace {

// Users' streams depend on every detail in this file.

std::vector<uint32_t> shuffled_numbers(size_t size, Draws& draws) {
  std::vector<uint32_t> numbers(size);
  std::iota(numbers.begin(), numbers.end(), 0);
  for (auto count = std::ssize(numbers); count > 1; --count)
    std::swap(numbers[count - 1], numbers[draws.below(count)]);
  return numbers;
}

void permute(std::span<uint64_t> offsets, Position size, Draws draws) {
  // The cipher runs 65536 / size times for each offset, so a table is quicker up to here.
  constexpr Position kLargestTable = 1024;
  // With the four of `shuffle`, neighbours come from one block a quarter more often than by chance.
  constexpr int kRounds = 12;
  if (size > kLargestTable)
    return Permutation(size - 1, static_cast<uint32_t>(draws.next()), kRounds).apply(offsets);
  const std::vector<uint32_t> table = shuffled_numbers(size, draws);
  for (uint64_t& offset : offsets) offset = table[offset];
}

class BlockShuffle final : public IndexStage, public PassesElements {
 public:
  BlockShuffle(Positions borders, size_t blocks_per_window, uint32_t seed)
      : IndexStage("block_shuffle"),
        borders_(std::move(borders)),
        window_(blocks_per_window),
        seed_(seed) {
    meter().detail = concat(borders_.size() - 1, " blocks, ", window_, " at a time, seed ", seed);
  }

  Routes route(PositionSpan positions) const override {
    Routes routes;
    Positions& images = routes.branches.emplace_back().positions;
    images.reserve(positions.size());
    const Position length = borders_.back();
    std::vector<uint64_t> offsets;
    for (; !positions.empty(); positions = positions.subspan(offsets.size())) {
      const auto [epoch, offset] = split_epoch(positions[0], length);
      const std::shared_ptr<const Order> order = order_of(static_cast<uint32_t>(epoch));
      const Positions& starts = order->starts;
      const size_t window =
          (std::ranges::upper_bound(starts, offset) - starts.begin() - 1) / window_;
      const size_t first = window * window_;
      const PositionSpan within =
          PositionSpan(starts).subspan(first, std::min(window_ + 1, starts.size() - first));
      const Position size = within.back() - within.front();
      const __int128 base = __int128{epoch} * length + within.front();
      offsets.clear();
      for (const Position position : positions) {
        if (position < base || position >= base + size) break;
        offsets.push_back(static_cast<uint64_t>(position - base));
      }
      permute(offsets, size, Draws(order->key + window));
      for (const uint64_t shuffled : offsets) {
        const Position place = within.front() + static_cast<Position>(shuffled);
        const size_t rank = first + (std::ranges::upper_bound(within, place) - within.begin() - 1);
        images.push_back(
            join_epoch(epoch, length, borders_[order->blocks[rank]] + place - starts[rank]));
      }
    }
    return routes;
  }

 private:
  struct Order {
    uint32_t epoch = 0;
    uint64_t key = 0;
    std::vector<uint32_t> blocks;
    Positions starts;  // Of each of those in the epoch, then of the end.
  };

  std::shared_ptr<const Order> order_of(uint32_t epoch) const {
    std::shared_ptr<const Order>& kept = recent_[epoch % recent_.size()];
    {
      const std::lock_guard lock(leaf_mutex(this));
      if (kept && kept->epoch == epoch) return kept;
    }
    Draws draws(uint64_t{seed_} << 32 | epoch);
    const auto order = std::make_shared<Order>(
        Order{epoch, draws.next(), shuffled_numbers(borders_.size() - 1, draws), {0}});
    for (const uint32_t block : order->blocks)
      order->starts.push_back(order->starts.back() + (borders_[block + 1] - borders_[block]));
    const std::lock_guard lock(leaf_mutex(this));
    return kept = order;
  }

  const Positions borders_;
  const size_t window_;
  const uint32_t seed_;
  mutable std::array<std::shared_ptr<const Order>, 4> recent_;
};

}  // namespace

IndexStagePtr make_block_shuffle(Positions borders, size_t blocks_per_window, uint32_t seed) {
  if (blocks_per_window == 0 || borders.empty() || borders[0] != 0 ||
      !std::ranges::is_sorted(borders)) {
    fail(ErrorKind::kValue, "a block shuffle needs a window, and borders that ascend from zero");
  }
  blocks_per_window = std::min(blocks_per_window, std::max<size_t>(1, borders.size() - 1));
  return std::make_shared<BlockShuffle>(std::move(borders), blocks_per_window, seed);
}

}  // namespace headrace
