#include "headrace/stages/packing/partition.h"

#include <algorithm>

#include "headrace/order/permutation.h"

#include "headrace/plan/narrowing.h"

namespace headrace::packing {
namespace {

class SplitOrder final : public IndexStage, public PassesElements {
 public:
  SplitOrder(Position length, uint32_t seed, Position first)
      : IndexStage("split"), length_(length), seed_(seed), first_(first) {
    meter().detail = concat("seed ", seed);
  }

  Routes route(PositionSpan positions) const override {
    Routes routes;
    Positions& images = routes.branches.emplace_back().positions;
    for (const Position position : positions) {
      const Position place = split_epoch(position, length_).offset + first_;
      images.push_back(place < length_ ? place : place - length_);
    }
    apply_split_order(length_, seed_, images);
    for (size_t i = 0; i < images.size(); ++i)
      images[i] = join_epoch(split_epoch(positions[i], length_).epoch, length_, images[i]);
    return routes;
  }

 private:
  const Position length_;
  const uint32_t seed_;
  const Position first_;
};

class Periodic final : public IndexStage, public PassesElements {
 public:
  Periodic(IndexStagePtr stage, Position period, Positions strides)
      : IndexStage(stage->name(), stage->venue()),
        stage_(std::move(stage)),
        period_(period),
        strides_(std::move(strides)) {}

  Routes route(PositionSpan positions) const override {
    Positions offsets;
    for (const Position position : positions)
      offsets.push_back(split_epoch(position, period_).offset);
    Routes routes = stage_->route(offsets);
    std::vector<Position*> unmoved(strides_.size());
    for (Routes::Branch& branch : routes.branches) unmoved[branch.parent] = branch.positions.data();
    for (size_t begin = 0, end = 0; begin < positions.size(); begin = end) {
      const Position cycle = split_epoch(positions[begin], period_).epoch;
      while (end < positions.size() && split_epoch(positions[end], period_).epoch == cycle) ++end;
      // Routing a run alone tells how many of each branch's positions are its own.
      const bool is_all = end - begin == positions.size();
      const Routes run = is_all ? Routes() : stage_->route({&offsets[begin], end - begin});
      for (const Routes::Branch& branch : (is_all ? routes : run).branches) {
        for (const Position position : branch.positions)
          *unmoved[branch.parent]++ = join_epoch(cycle, strides_[branch.parent], position);
      }
    }
    return routes;
  }

  Block assemble(std::vector<Block> blocks, const Routes& routes,
                 Workspace& workspace) const override {
    Block block = stage_->assemble(std::move(blocks), routes, workspace);
    stage_->meter().count(block.size(), 0, 0);
    return block;
  }

  // The inner stage's has its tallies.
  std::vector<MeterPtr> listed_meters() const override { return stage_->listed_meters(); }

  bool routes_natively() const override { return stage_->routes_natively(); }

 private:
  const IndexStagePtr stage_;
  const Position period_;
  const Positions strides_;
};

class Share final : public IndexStage, public PassesElements {
 public:
  explicit Share(HostShare share) : IndexStage("shard"), share_(share) {
    meter().detail = concat("host ", share.host, " of ", share.hosts);
  }

  Routes route(PositionSpan positions) const override {
    Routes routes;
    Positions& places = routes.branches.emplace_back().positions;
    for (const Position position : positions) {
      const auto [epoch, offset] = split_epoch(position, share_.steps * share_.batch_size);
      const auto place = static_cast<Position>(share_.place(offset) % share_.length);
      places.push_back(join_epoch(epoch, share_.length, place));
    }
    return routes;
  }

 private:
  const HostShare share_;
};

class ShareMasks final : public Source {
 public:
  explicit ShareMasks(HostShare share) : Source("masks"), share_(share) {}

  Block read(PositionSpan positions, Workspace& workspace) const override {
    const Position size = share_.batch_size;
    ArrayBuilder masks(DType::kBool, Form::kArray, RowShapes(positions.size(), {size}), workspace);
    for (size_t i = 0; i < positions.size(); ++i) {
      const __int128 first = share_.place(split_epoch(positions[i], share_.steps).offset * size);
      const auto real = static_cast<Position>(std::clamp<__int128>(share_.length - first, 0, size));
      std::fill_n(std::fill_n(masks.row(i), real, 1), size - real, 0);
    }
    return {masks.finish(), {}};
  }

  Origin origin(Position /*position*/) const override { return {}; }

 private:
  const HostShare share_;
};

}  // namespace

void apply_split_order(Position length, uint32_t seed, std::span<Position> indices) {
  // With a shuffle's few rounds, the bits of an index would tell something of its part.
  constexpr int kRounds = 24;
  // Its last index may be one that never moves, so it has one to spare, which is stepped over.
  const auto spare = static_cast<uint64_t>(length);
  const Permutation permutation(spare, seed, kRounds);
  const std::span images(reinterpret_cast<uint64_t*>(indices.data()), indices.size());
  permutation.apply(images);
  for (uint64_t& image : images) {
    if (image == spare) permutation.apply({&image, 1});
  }
}

IndexStagePtr make_split_order(Position length, uint32_t seed, Position first) {
  return std::make_shared<SplitOrder>(length, seed, first);
}

IndexStagePtr make_periodic(IndexStagePtr stage, Position period, Positions strides) {
  return std::make_shared<Periodic>(std::move(stage), period, std::move(strides));
}

IndexStagePtr make_host_share(HostShare share) { return std::make_shared<Share>(share); }
SourcePtr make_share_masks(HostShare share) { return std::make_shared<ShareMasks>(share); }

}  // namespace headrace::packing
