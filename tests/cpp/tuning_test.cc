// The controllers of self-tuning, on simulated clocks, and the stream while they change course.

#include <algorithm>
#include <thread>

#include "expect.h"
#include "headrace/base/bytes.h"
#include "headrace/engine/iterator.h"
#include "headrace/engine/map_stream.h"
#include "headrace/io/read_wait.h"
#include "headrace/plan/fetches_ahead.h"
#include "headrace/stages/sources.h"

namespace headrace {
namespace {

constexpr Nanoseconds kSecond = 1'000 * kMillisecond;

size_t median_of(std::vector<size_t> values) {
  std::ranges::nth_element(values, values.begin() + std::ssize(values) / 2);
  return values[values.size() / 2];
}

// A call sleeps, and then computes, which at most `parallel` calls can do at once.
struct Code {
  Nanoseconds sleep;
  Nanoseconds cpu;
  size_t parallel = 1;
};

// Plays rounds in which each thread makes one slot.
struct SimulatedCrew {
  size_t usual_size(const Code& code, Nanoseconds duration) {
    std::vector<size_t> sizes;
    for (const Nanoseconds end = now + duration; now < end;) {
      const size_t size = sizes.emplace_back(sizer.size());
      const auto turns = static_cast<Nanoseconds>((size + code.parallel - 1) / code.parallel);
      sizer.consumer_starved();
      for (size_t i = 0; i < size; ++i) sizer.task_started(now);
      now += std::max(code.sleep + code.cpu, turns * code.cpu);
      for (size_t i = 0; i < size; ++i) sizer.task_finished(now, 1, code.cpu);
    }
    return median_of(sizes);
  }

  // A consumer that never waits takes `slots` at each step.
  void serve_trainer(const Code& code, size_t slots, Nanoseconds step, Nanoseconds duration) {
    for (const Nanoseconds end = now + duration; now < end; now += step) {
      for (size_t i = 0; i < slots; ++i) sizer.task_started(now);
      for (size_t i = 0; i < slots; ++i) sizer.task_finished(now + code.sleep, 1, code.cpu);
    }
  }

  CrewSizer sizer{16, 4};
  Nanoseconds now = 0;
};

constexpr Code kHoldsTheLock{0, kMillisecond};
constexpr Code kComputesFreely{0, kMillisecond, 4};
constexpr Code kWaits{5 * kMillisecond, 10 * kMicrosecond};

TEST(CrewSizer, FollowsCodeThatStartsAndStopsWaiting) {
  SimulatedCrew crew;
  for (int round = 0; round < 3; ++round) {
    EXPECT_EQ(crew.usual_size(kHoldsTheLock, 60 * kSecond), 1U);
    EXPECT_EQ(crew.usual_size(kWaits, kSecond / 2), 16U);
    EXPECT_EQ(crew.usual_size(kWaits, 10 * kSecond), 16U);
    EXPECT_EQ(crew.usual_size(kHoldsTheLock, kSecond), 1U);
  }
}

TEST(CrewSizer, FollowsCodeThatGivesUpTheLockAndTakesItAgain) {
  SimulatedCrew crew;
  EXPECT_EQ(crew.usual_size(kHoldsTheLock, 60 * kSecond), 1U);
  EXPECT_EQ(crew.usual_size(kComputesFreely, 15 * kSecond), 4U);
  EXPECT_EQ(crew.usual_size(kHoldsTheLock, 3 * kSecond), 1U);
}

TEST(CrewSizer, KeepsJustTheThreadsThatFillTheLock) {
  EXPECT_EQ(SimulatedCrew().usual_size({3 * kMillisecond, kMillisecond}, 30 * kSecond), 4U);
}

TEST(CrewSizer, ParksWhatASlowTrainerDoesNotNeedAndRecallsIt) {
  SimulatedCrew crew;
  ASSERT_EQ(crew.usual_size(kWaits, kSecond), 16U);
  crew.serve_trainer(kWaits, 2, 8 * kMillisecond, 10 * kSecond);
  EXPECT_EQ(crew.sizer.size(), 3U) << "twice the 1.25 that are at work";
  EXPECT_EQ(crew.usual_size(kWaits, kSecond / 4), 16U);
}

// A trainer takes `burst` tasks at once, and then steps for long enough to let the window fill.
struct SimulatedWindow {
  static constexpr size_t kUsual = 10;

  // Returns in how many of the steps it had to wait.
  int train(size_t burst, Nanoseconds step, int steps) {
    int stalls = 0;
    for (int i = 0; i < steps; ++i) {
      size_t ready = sizer.size();
      stalls += ready < burst ? 1 : 0;
      sizer.filled(now);
      now += step;
      for (size_t taken = 0; taken < burst; ++taken) {
        sizer.consumer_came(now, ready);
        ready > 0 ? void(--ready) : sizer.consumer_starved(now, kUsual);
      }
    }
    return stalls;
  }

  DepthSizer sizer{kUsual};
  Nanoseconds now = 0;
};

TEST(DepthSizer, HoldsABurstAndLetsGoOnceTheBurstsEnd) {
  for (const Nanoseconds step : {20 * kMillisecond, kSecond, 100 * kSecond}) {
    SimulatedWindow window;
    window.train(100, step, 5);
    EXPECT_EQ(window.train(100, step, 1000), 0) << step;
    EXPECT_LE(window.sizer.size(), 104U) << step;
    EXPECT_EQ(window.train(1, step, 2000), 0) << step;
    EXPECT_EQ(window.sizer.size(), 4U) << step;
    window.train(1000, step, 20);
    EXPECT_EQ(window.sizer.size(), 256U) << step;
  }
}

TEST(DepthSizer, GivesAFasterConsumerJustWhatKeepsTheWorkersBusy) {
  SimulatedWindow window;
  window.train(1, kSecond, 100);
  ASSERT_EQ(window.sizer.size(), 4U);
  for (int task = 0; task < 10'000; ++task) {
    window.sizer.consumer_came(window.now += kMillisecond, 0);
    window.sizer.consumer_starved(window.now, SimulatedWindow::kUsual);
    ASSERT_EQ(window.sizer.size(), SimulatedWindow::kUsual);
  }
}

// Each task computes for a millisecond, and needs ten reads.
struct SimulatedStorage {
  // Returns the share of the time that tasks waited.
  double serve(Nanoseconds latency, Nanoseconds duration) {
    Nanoseconds waited = 0;
    sizes.clear();
    for (const Nanoseconds end = now + duration; now < end;) {
      const size_t in_flight = std::max<size_t>(10, sizes.emplace_back(sizer.requests()));
      const auto time = std::max(kMillisecond, latency * 10 / static_cast<Nanoseconds>(in_flight));
      waited += time - kMillisecond;
      sizer.task_finished(now += time, time, time - kMillisecond);
      if (sizer.requests() > 0) sizer.requests_used(now, 10);
    }
    return static_cast<double>(waited) / static_cast<double>(duration);
  }

  FetchSizer sizer;
  Nanoseconds now = 0;
  std::vector<size_t> sizes = {};
};

TEST(FetchSizer, FollowsTheLatencyUpAndDown) {
  for (const bool is_remote : {false, true}) {
    SimulatedStorage storage{FetchSizer(is_remote)};
    for (const auto& [milliseconds, requests] : {std::pair{10, 128U}, {90, 1024U}, {5, 64U}}) {
      EXPECT_LT(storage.serve(milliseconds * kMillisecond, 300 * kSecond), 0.01) << milliseconds;
      EXPECT_EQ(median_of(storage.sizes), requests) << milliseconds;
    }
    EXPECT_EQ(storage.serve(0, 200 * kSecond), 0);
    EXPECT_EQ(storage.sizer.requests(), is_remote ? 32U : 0U);
  }
}

// The number of the first wait at which a stall is reported; -1 if none is within ten minutes.
int first_stall(Nanoseconds wait, Nanoseconds step, int batches_per_step = 1) {
  StallWatch watch(5 * kSecond);
  Nanoseconds now = 100 * kSecond;
  EXPECT_FALSE(watch.record(0, now, 0)) << "the first batch";
  for (int batch = 1; now < 700 * kSecond; ++batch) {
    const Nanoseconds start = now + (batch % batches_per_step == 0 ? step : kMicrosecond);
    if (watch.record(start, now = start + wait, batch)) return batch;
  }
  return -1;
}

TEST(StallWatch, ReportsOnlyATrainerThatWaitsMuch) {
  EXPECT_EQ(first_stall(100 * kMillisecond, 100 * kMillisecond), 50);
  EXPECT_EQ(first_stall(100 * kMillisecond, kMillisecond), 50) << "steps that are only dispatched";
  EXPECT_EQ(first_stall(100 * kMillisecond, kSecond, 8), 50) << "bursts";
  EXPECT_EQ(first_stall(30 * kSecond, 60 * kSecond), 3) << "very long steps";
  EXPECT_EQ(first_stall(10 * kMillisecond, 100 * kMillisecond), -1) << "short waits";
  EXPECT_EQ(first_stall(100 * kMillisecond, 50 * kMicrosecond), -1) << "a bare loop";
  EXPECT_EQ(first_stall(10 * kMillisecond, 100 * kMillisecond, 100), -1)
      << "one that logs a little";
}

TEST(StallWatch, LeavesOutTheWaitAfterARestart) {
  for (const bool restarts : {false, true}) {
    StallWatch watch(5 * kSecond);
    for (int batch = 0; batch < 10; ++batch) watch.record(batch * kSecond, batch * kSecond, batch);
    if (restarts) watch.restart();
    EXPECT_EQ(watch.record(10 * kSecond, 70 * kSecond, 10).has_value(), !restarts);
  }
}

// Local storage whose reads sleep unless they were announced. Its records are their positions.
class ColdSource final : public Source, public FetchesAhead {
 public:
  ColdSource() : Source("cold") {}

  Origin origin(Position /*position*/) const override { return {}; }
  bool is_remote() const override { return false; }
  void will_read(PositionSpan positions) const override { announced = positions.back(); }

  Block read(PositionSpan positions, Workspace& /*workspace*/) const override {
    if (is_cold && positions.back() > announced) {
      const ReadWait wait;
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
    return {integer_column({positions.begin(), positions.end()}), {}};
  }

  std::atomic<bool> is_cold{false};
  mutable std::atomic<Position> announced{-1};
};

bool gives_next(Iterator& iterator, Position position) {
  const Element element = iterator.next().value();
  return load<int64_t>(expect_array(*element.column).row(element.row)) == position;
}

TEST(Lookahead, BeginsOnLocalFilesOnceTheirReadsWait) {
  const auto source = std::make_shared<ColdSource>();
  Iterator iterator(make_map_stream(source_node(source), kInfinite, {.fixed_block_slots = 4}));
  Position at = 0;
  for (; at < 2000; ++at) ASSERT_TRUE(gives_next(iterator, at));
  EXPECT_EQ(source->announced, -1);
  source->is_cold = true;
  for (; at < 100'000 && source->announced < at; ++at) ASSERT_TRUE(gives_next(iterator, at));
  EXPECT_GE(source->announced, at);
}

// The user's code, which waits in every other run of positions.
class Moody final : public ElementStage {
 public:
  Moody() : ElementStage("moody", Venue::kUser) {}

  Block apply(const ColumnPtr& input, PositionSpan positions,
              Workspace& /*workspace*/) const override {
    EXPECT_LE(++inside_, 3);
    for (const Position position : positions) {
      if (position / 150 % 2 == 1) std::this_thread::sleep_for(std::chrono::microseconds(500));
    }
    --inside_;
    return {input, {}};
  }

 private:
  mutable std::atomic<int> inside_{0};
};

TEST(Tuning, ChangesNeitherTheStreamNorItsStatesNorTheLimitOnThreads) {
  for (const Pins pins : {Pins{}, Pins{1, 1, 1}, Pins{100, 500, 64}}) {
    Resources resources;
    resources.pins = pins;
    const auto source = std::make_shared<ColdSource>();
    const NodePtr plan = element_node(std::make_shared<Moody>(), source_node(source));
    Iterator iterator(make_map_stream(plan, 600, {.user_threads = 3}, resources));
    for (Position at = 0; at < 600; ++at) {
      if (at % 100 == 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
      source->is_cold = at / 20 == 15;
      ASSERT_TRUE(gives_next(iterator, at));
      ASSERT_EQ(iterator.state().at("next_index").as_int(), at + 1);
    }
    EXPECT_FALSE(iterator.next());
  }
}

}  // namespace
}  // namespace headrace
