#include "headrace/engine/map_stream.h"

#include <utility>

#include "headrace/base/host.h"

namespace headrace {
namespace {

constexpr std::string_view kName = "to_iter_dataset";

struct PositionTrail final : Trail {
  PositionTrail(NodePtr of_plan, Position first_position)
      : plan(std::move(of_plan)), first(first_position) {}

  Position position(size_t slot) const {
    return first + static_cast<Position>(kept.empty() ? slot : kept[slot]);
  }
  Json state_after(size_t slot) const override {
    return Json::Dict{{"next_index", position(slot) + 1}};
  }
  Origin origin(size_t slot) const override { return trace_origin(*plan, position(slot)); }

  NodePtr plan;
  Position first;
  std::vector<size_t> kept;  // The slots that were no holes; empty if all.
};

// Returns the slots that are kept; none if that is all of them.
std::vector<size_t> drop_holes(Block& block) {
  if (std::ranges::all_of(block.gaps, [](const Gap& gap) { return gap.failure != nullptr; }))
    return {};
  std::vector<size_t> kept;
  std::vector<Gap> failures;
  auto gap = block.gaps.begin();
  for (size_t slot = 0; slot < block.size(); ++slot) {
    if (gap != block.gaps.end() && gap->slot == slot) {
      const FailurePtr& failure = gap++->failure;
      if (!failure) continue;
      failures.push_back({kept.size(), failure});
    }
    kept.push_back(slot);
  }
  block.gaps = std::move(failures);
  return kept;
}

std::string describe_schedule(const Node& plan, const TaskWindow& window,
                              const ReadSettings& settings, const Resources& resources) {
  constexpr size_t kMebibyte = size_t{1} << 20;
  const size_t threads = resources.threads->limit;
  std::string text =
      concat("native stages on ", threads, threads == 1 ? " thread" : " threads", ", at most ",
             (resources.memory->limit() + kMebibyte - 1) / kMebibyte, " MiB ahead");
  if (plan.venue == Venue::kNative) return text;
  return text + (window.on_demand() ? "; Python on the caller's thread"
                                    : concat("; Python on up to ", settings.user_threads));
}

class MapStream final : public Stream {
 public:
  MapStream(NodePtr plan, Position length, std::shared_ptr<TaskWindow> window,
            const MeterPtr& meter, bool keep_holes, DropLimits limits)
      : Stream(window->on_demand() ? Venue::kUser : std::min(plan->venue, Venue::kHost),
               extend_outline({plan->outline}, {meter})),
        plan_(std::move(plan)),
        length_(length),
        window_(std::move(window)),
        meter_(meter),
        keep_holes_(keep_holes),
        drops_(std::string(kName), limits) {}

  ~MapStream() override { window_->close(); }

  Parcel next(size_t wanted) override {
    while (position_ < length_) {
      Block block = take(wanted);
      const auto trail = std::make_shared<PositionTrail>(plan_, position_);
      const size_t slots = block.size();
      for (Gap& gap : block.gaps) {
        if (gap.failure && is_forgiven(position_ + static_cast<Position>(gap.slot), gap.failure))
          gap.failure = nullptr;
      }
      position_ += static_cast<Position>(slots);
      if (!keep_holes_) {
        if (!window_->is_sparse()) count_holes(block);
        trail->kept = drop_holes(block);
      }
      meter_->count(block.rows(), 0, slots - block.size());
      if (block.size() > 0) return {std::move(block), trail};
      check_interrupt();
    }
    return {};
  }

  Checkpoint checkpoint() override {
    return {std::make_shared<PositionTrail>(plan_, position_ - 1), 0};
  }

  void restore(const Json& state) override {
    expect_state_keys(state, {"next_index"}, kName);
    const Json& index = state.at("next_index");
    const bool is_huge = std::holds_alternative<Json::HugeInteger>(index.value());
    if (is_huge || state_integer(state, "next_index") < 0 || index.as_int() > length_) {
      fail(ErrorKind::kIndex, "Checkpoint `next_index` ", index.describe(),
           " is out of range for dataset of length ", length_, ".");
    }
    position_ = index.as_int();
    window_->seek(position_);
  }

  void start() override { window_->start(); }
  bool is_resumable() const override { return true; }
  bool runs_ahead() const override { return !on_demand(); }

 private:
  Block take(size_t wanted) {
    try {
      return window_->take(wanted);
    } catch (const Interruption&) {
      if (on_demand()) window_->seek(position_);  // Part of a task may have been used up.
      throw;
    }
  }

  void count_holes(Block& block) {
    if (block.gaps.empty() && drops_.count_passed(block.size())) return;
    for (size_t slot = 0; slot < block.size(); ++slot) {
      const Gap* gap = block.gap_at(slot);
      if (gap != nullptr && gap->failure) continue;
      if (FailurePtr failure = drops_.count(gap == nullptr)) {
        BlockBuilder replaced;
        replaced.append(block, 0, slot);
        replaced.append_gap(std::move(failure));
        replaced.append(block, slot + 1, block.size() - slot - 1);
        block = replaced.finish();
      }
    }
  }

  const NodePtr plan_;
  const Position length_;
  const std::shared_ptr<TaskWindow> window_;
  const MeterPtr meter_;
  const bool keep_holes_;
  DropCounter drops_;
  Position position_ = 0;
};

}  // namespace

StreamPtr make_map_stream(NodePtr plan, Position length, const ReadSettings& settings,
                          const Resources& resources, bool keep_holes) {
  auto window = std::make_shared<TaskWindow>(plan, length, settings, resources);
  const auto meter = std::make_shared<Meter>(std::string(kName), Venue::kNative);
  meter->detail = describe_schedule(*plan, *window, settings, resources);
  return std::make_shared<MapStream>(std::move(plan), length, std::move(window), meter, keep_holes,
                                     settings.drop_limits);
}

}  // namespace headrace
