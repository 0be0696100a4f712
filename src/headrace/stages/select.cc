#include "headrace/stages/select.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>
#include <utility>

#include "headrace/plan/narrowing.h"

namespace headrace {
namespace {

class Select : public IndexStage, public PassesElements {
 public:
  Select(std::string name, Venue venue, size_t parents, Selector selector)
      : IndexStage(std::move(name), venue), parents_(parents), selector_(std::move(selector)) {}

  // The layout is each position's branch.
  Routes route(PositionSpan positions) const override {
    Routes routes;
    routes.layout.reserve(positions.size());
    std::unordered_map<size_t, size_t> branch_of;
    for (const Position position : positions) {
      const Selection selection = selector_(position);
      if (selection.dataset >= parents_) {
        fail(ErrorKind::kIndex, "dataset ", static_cast<int64_t>(selection.dataset),
             " was selected, but there are ", parents_);
      }
      const auto [entry, added] = branch_of.try_emplace(selection.dataset, routes.branches.size());
      if (added) routes.branches.push_back({selection.dataset, {}});
      routes.branches[entry->second].positions.push_back(selection.position);
      routes.layout.push_back(entry->second);
    }
    return routes;
  }

  Block assemble(std::vector<Block> blocks, const Routes& routes,
                 Workspace& /*workspace*/) const override {
    if (blocks.size() == 1) return std::move(blocks[0]);
    BlockBuilder builder;
    std::vector<size_t> taken(blocks.size());
    for (const size_t branch : routes.layout) builder.append(blocks[branch], taken[branch]++, 1);
    return builder.finish();
  }

 private:
  const size_t parents_;
  const Selector selector_;
};

class Mix final : public Select {
 public:
  explicit Mix(const std::vector<int64_t>& shares)
      : Select("mix", Venue::kNative, shares.size(),
               [mixture = Mixture(shares)](Position at) { return mixture.select(at); }) {
    for (size_t i = 0; i < shares.size(); ++i) meter().tally("drawn", std::to_string(i), 0);
  }

  // Positions may be routed more than once, but are assembled once.
  Block assemble(std::vector<Block> blocks, const Routes& routes,
                 Workspace& workspace) const override {
    for (size_t i = 0; i < blocks.size(); ++i)
      meter().tally("drawn", std::to_string(routes.branches[i].parent), blocks[i].rows());
    return Select::assemble(std::move(blocks), routes, workspace);
  }
};

}  // namespace

IndexStagePtr make_select(std::string name, Venue venue, size_t parents, Selector selector) {
  return std::make_shared<Select>(std::move(name), venue, parents, std::move(selector));
}

IndexStagePtr make_mix(const std::vector<int64_t>& shares) { return std::make_shared<Mix>(shares); }

IndexStagePtr make_concatenate(const std::vector<Position>& lengths) {
  Positions firsts(lengths.size() + 1);
  std::partial_sum(lengths.begin(), lengths.end(), firsts.begin() + 1);
  return make_select("concatenate", Venue::kNative, lengths.size(), [firsts](Position position) {
    const auto [epoch, offset] = split_epoch(position, firsts.back());
    const size_t part = std::upper_bound(firsts.begin(), firsts.end(), offset) - firsts.begin() - 1;
    return Selection{part,
                     join_epoch(epoch, firsts[part + 1] - firsts[part], offset - firsts[part])};
  });
}

}  // namespace headrace
