#include "headrace/stages/reorder.h"

#include <utility>

#include "headrace/order/permutation.h"
#include "headrace/plan/narrowing.h"

namespace headrace {
namespace {

class Reorder : public IndexStage, public PassesElements {
 public:
  Routes route(PositionSpan positions) const final {
    Routes routes;
    routes.branches.push_back({0, {positions.begin(), positions.end()}});
    reorder(routes.branches[0].positions);
    return routes;
  }

 protected:
  using IndexStage::IndexStage;
  virtual void reorder(std::span<Position> positions) const = 0;
};

class Shuffle final : public Reorder {
 public:
  Shuffle(Position length, uint32_t seed) : Reorder("shuffle"), length_(length), seed_(seed) {
    meter().detail = concat("seed ", seed);
  }

 private:
  void reorder(std::span<Position> positions) const override {
    while (!positions.empty()) {
      const Position epoch = split_epoch(positions[0], length_).epoch;
      const __int128 base = __int128{epoch} * length_;
      size_t count = 0;
      for (; count < positions.size(); ++count) {
        const __int128 offset = positions[count] - base;
        if (offset < 0 || offset >= length_) break;
        positions[count] = static_cast<Position>(offset);
      }
      const Permutation permutation(length_ - 1, seed_ + static_cast<uint32_t>(epoch));
      permutation.apply({reinterpret_cast<uint64_t*>(positions.data()), count});
      for (Position& position : positions.first(count))
        position = join_epoch(epoch, length_, position);
      positions = positions.subspan(count);
    }
  }

  const Position length_;
  const uint32_t seed_;
};

class Slice final : public Reorder {
 public:
  Slice(Position epoch_stride, Position start, Position step, Position length, Position period)
      : Reorder("slice"),
        epoch_stride_(epoch_stride),
        start_(start),
        step_(step),
        length_(length),
        period_(period) {
    meter().detail = concat(length, " elements from ", start, ", step ", step);
  }

 private:
  void reorder(std::span<Position> positions) const override {
    for (Position& position : positions) {
      const auto [epoch, offset] = split_epoch(position, length_);
      const Position within = start_ + offset * step_;
      position = period_ > 0 && epoch > 0
                     ? static_cast<Position>((__int128{epoch} * epoch_stride_ + within) % period_)
                     : join_epoch(epoch, epoch_stride_, within);
    }
  }

  const Position epoch_stride_;
  const Position start_;
  const Position step_;
  const Position length_;
  const Position period_;
};

class Lookup final : public Reorder {
 public:
  Lookup(Position parent_length, PositionSpan indices, Owner owner)
      : Reorder("slice"),
        parent_length_(parent_length),
        indices_(indices),
        owner_(std::move(owner)) {
    meter().detail = concat(indices.size(), " listed elements");
  }

 private:
  void reorder(std::span<Position> positions) const override {
    for (Position& position : positions) {
      const auto [epoch, offset] = split_epoch(position, std::ssize(indices_));
      position = join_epoch(epoch, parent_length_, indices_[offset]);
    }
  }

  const Position parent_length_;
  const PositionSpan indices_;
  const Owner owner_;
};

}  // namespace

IndexStagePtr make_shuffle(Position length, uint32_t seed) {
  return std::make_shared<Shuffle>(length, seed);
}

IndexStagePtr make_slice(Position parent_length, Position start, Position step, Position length,
                         bool wrap_around, Position parent_period) {
  return std::make_shared<Slice>(wrap_around ? 0 : parent_length, start, step, length,
                                 parent_period);
}

IndexStagePtr make_lookup(Position parent_length, PositionSpan indices, Owner owner) {
  return std::make_shared<Lookup>(parent_length, indices, std::move(owner));
}

}  // namespace headrace
