#include "headrace/engine/lookahead.h"

#include <algorithm>
#include <numeric>
#include <system_error>
#include <utility>

#include "headrace/base/host.h"
#include "headrace/plan/fetches_ahead.h"
#include "headrace/plan/remembers.h"

namespace headrace {
namespace {

constexpr size_t kFirstRequests = 128;  // More follow as these are used, so a peek costs little.

constexpr size_t kMostSteps = 256;
constexpr size_t kRequestsPerStep = 32;
constexpr double kMostElementsPerStep = 1 << 16;
// Of the memory budget.
constexpr size_t kShareOfAllSteps = 4;
constexpr size_t kShareOfOneStep = 128;

const FetchesAhead* fetching_source(const Node& node, bool is_remote) {
  const auto* source = dynamic_cast<const FetchesAhead*>(node.source.get());
  return source != nullptr && source->is_remote() == is_remote ? source : nullptr;
}

bool reaches_source(const Node& node, bool is_remote) {
  if (node.index && !node.index->routes_natively()) return false;
  return fetching_source(node, is_remote) != nullptr ||
         std::ranges::any_of(node.parents,
                             [=](const NodePtr& up) { return reaches_source(*up, is_remote); });
}

void announce(const Node& node, PositionSpan positions, bool is_remote) {
  if (positions.empty() || !reaches_source(node, is_remote)) return;
  try {
    if (node.source) return fetching_source(node, is_remote)->will_read(positions);
    if (node.element) return announce(*node.parents[0], positions, is_remote);
    if (const Remembers* memory = memory_of(node))
      return announce(*node.parents[0], memory->lacking(positions), is_remote);
    const Routes routes = node.index->route(positions);
    for (const Routes::Branch& branch : routes.branches)
      announce(*node.parents[branch.parent], branch.positions, is_remote);
  } catch (const std::exception&) {
    return;  // The task that reads these positions meets the error again, and reports it.
  }
}

}  // namespace

std::shared_ptr<Lookahead> Lookahead::of(const NodePtr& plan, Position length,
                                         const Resources& resources) {
  const bool is_remote = reaches_source(*plan, true);
  if (!is_remote && !reaches_source(*plan, false)) return nullptr;
  return std::make_shared<Lookahead>(plan, length, resources, is_remote);
}

Lookahead::Lookahead(NodePtr plan, Position length, const Resources& resources, bool is_remote)
    : plan_(std::move(plan)),
      length_(length),
      budget_(resources.memory),
      pinned_requests_(resources.pins.reads_ahead),
      is_remote_(is_remote) {}

void Lookahead::task_finished(Nanoseconds time, Nanoseconds waited) {
  const std::lock_guard lock(mutex_);
  sizer_.task_finished(wall_time(), time, waited);
}

void Lookahead::advance(Position position) {
  const std::lock_guard lock(mutex_);
  next_ = std::exchange(is_paused_, false) ? position : std::max(next_, position);
  for (; !steps_.empty() && steps_.front()->end <= position; steps_.pop_front()) {
    const Step& step = *steps_.front();
    requests_ -= step.fetches.requests();
    used_requests_ += step.fetches.requests();
    // A step that needed no read counts in full, or the sizer would never hear of it.
    const size_t used = step.fetches.requests() > 0 ? step.fetches.requests() : kRequestsPerStep;
    sizer_.requests_used(wall_time(), used);
    bytes_ -= step.memory.bytes();
  }
  if (!has_room()) return;
  changed_.notify_one();
  try {
    if (!has_thread_) spawn_native("headrace-fetch", [self = shared_from_this()] { self->run(); });
    has_thread_ = true;
  } catch (const std::system_error&) {
    has_thread_ = false;  // Meanwhile each task fetches for itself.
  }
}

void Lookahead::pause() {
  const std::lock_guard lock(mutex_);
  steps_.clear();
  requests_ = bytes_ = used_requests_ = 0;
  is_paused_ = true;
  ++pauses_;
}

void Lookahead::close() {
  is_closed_ = true;
  pause();
  changed_.notify_one();
}

bool Lookahead::has_room() const {
  const size_t most = pinned_requests_ > 0 ? pinned_requests_ : sizer_.requests();
  if (is_paused_ || next_ >= length_ || most == 0) return false;
  if (steps_.empty()) return true;
  if (!budget_->has_room(steps_.back()->memory.bytes())) return false;
  // However large a batch is, the next is on its way while it is read.
  return steps_.size() == 1 ||
         (steps_.size() < kMostSteps && bytes_ < budget_->limit() / kShareOfAllSteps &&
          requests_ < std::min(most, kFirstRequests + 2 * used_requests_));
}

void Lookahead::adapt_stride(const Step& step) {
  const size_t bytes = budget_->limit() / kShareOfOneStep;
  if (step.fetches.requests() > 2 * kRequestsPerStep || step.memory.bytes() > 2 * bytes) {
    stride_ = std::max<Position>(1, stride_ / 2);
  } else if (2 * step.fetches.requests() <= kRequestsPerStep && 2 * step.memory.bytes() <= bytes &&
             static_cast<double>(stride_) * plan_->members < kMostElementsPerStep) {
    stride_ *= 2;
  }
}

void Lookahead::run() {
  const StopScope scope(&is_closed_);
  try {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return is_closed_ || has_room(); });
      if (is_closed_) return;
      const uint64_t pauses = pauses_;
      Positions positions(std::min(stride_, length_ - next_));
      std::iota(positions.begin(), positions.end(), next_);
      auto step = std::make_unique<Step>(budget_);
      step->end = next_ += std::ssize(positions);
      lock.unlock();
      step->fetches = Fetches([&] { announce(*plan_, positions, is_remote_); });
      step->memory.resize(step->fetches.bytes());
      lock.lock();
      if (pauses != pauses_) continue;
      adapt_stride(*step);
      requests_ += step->fetches.requests();
      bytes_ += step->memory.bytes();
      steps_.push_back(std::move(step));
    }
  } catch (const std::bad_alloc&) {
    return;  // From now on each task fetches for itself.
  }
}

}  // namespace headrace
