// What the model cannot say: memory, threads, lifetimes and the calls of the user's code.

#include <algorithm>
#include <filesystem>
#include <numeric>
#include <thread>

#include "expect.h"
#include "headrace/base/bytes.h"
#include "headrace/base/host.h"
#include "headrace/base/thread_pool.h"
#include "headrace/engine/ahead_stream.h"
#include "headrace/engine/iterator.h"
#include "headrace/engine/map_stream.h"
#include "headrace/formats/array_record_writer.h"
#include "headrace/plan/run_stage.h"
#include "headrace/stages/batch.h"
#include "headrace/stages/batch_stream.h"
#include "headrace/stages/reorder.h"
#include "headrace/stages/sources.h"

namespace headrace {
namespace {

NodePtr counting() { return source_node(make_range_source(0, 1, kInfinite)); }

Json state_at(Position position) { return Json::Dict{{"next_index", position}}; }

int64_t first_integer(const std::optional<Element>& element) {
  return load<int64_t>(expect_array(*element.value().column).row(element->row));
}

Positions up_to(Position end) {
  Positions positions(end);
  std::iota(positions.begin(), positions.end(), 0);
  return positions;
}

bool pool_falls_idle() {
  return eventually([] { return ThreadPool::instance().spare() == ThreadPool::instance().size(); });
}

// The user's code: it is told each position, and passes its input on.
class Observer final : public ElementStage {
 public:
  explicit Observer(std::function<void(Position)> observe)
      : ElementStage("observer", Venue::kUser), observe_(std::move(observe)) {}

  Block apply(const ColumnPtr& input, PositionSpan positions,
              Workspace& /*workspace*/) const override {
    for (const Position position : positions) observe_(position);
    return {input, {}};
  }

 private:
  const std::function<void(Position)> observe_;
};

NodePtr observed(NodePtr parent, std::function<void(Position)> observe) {
  return element_node(std::make_shared<Observer>(std::move(observe)), std::move(parent));
}

// Records that begin with their position. From `jump` on they are large.
class GrowingSource final : public Source {
 public:
  static constexpr int64_t kLarge = 256 << 10;

  explicit GrowingSource(Position jump) : Source("growing"), jump_(jump) {}

  Origin origin(Position /*position*/) const override { return {}; }

  Block read(PositionSpan positions, Workspace& workspace) const override {
    RowShapes shapes;
    for (const Position position : positions) shapes.append(Shape{position < jump_ ? 8 : kLarge});
    ArrayBuilder output(DType::kUInt8, Form::kArray, std::move(shapes), workspace);
    for (size_t row = 0; row < positions.size(); ++row) store(output.row(row), positions[row]);
    const size_t now = *live += output.bytes();
    output.column().owners.emplace_back(
        nullptr, [counter = live, bytes = output.bytes()](const void*) { *counter -= bytes; });
    for (size_t seen = peak; seen < now && !peak.compare_exchange_weak(seen, now);) {
    }
    return {output.finish(), {}};
  }

  const std::shared_ptr<Account> live = std::make_shared<Account>(0);
  mutable std::atomic<size_t> peak{0};

 private:
  const Position jump_;
};

TEST(Budget, BoundsWhatIsReadAheadOfAStalledConsumer) {
  constexpr size_t kBudget = 8 << 20;
  for (const Position jump : {0, 5000}) {
    for (const char* mode : {"native", "ahead", "crew", "on demand"}) {
      SCOPED_TRACE(concat(mode, ", large from ", jump));
      const auto source = std::make_shared<GrowingSource>(jump);
      NodePtr plan = source_node(source);
      if (mode[0] == 'c' || mode[0] == 'o') plan = observed(plan, [](Position) {});
      const Resources resources(4, kBudget);
      StreamPtr stream =
          make_map_stream(plan, kInfinite, {.user_threads = mode[0] == 'o' ? 0U : 4U}, resources);
      if (mode[0] == 'a') stream = make_ahead_stream(stream, resources);
      Iterator iterator(std::move(stream));
      for (Position at = 0; at < jump + 200; ++at) {
        ASSERT_EQ(first_integer(iterator.next()), at);
        if (at >= jump - 1 || at % 500 == 0) {
          ASSERT_TRUE(pool_falls_idle());
        }
      }
      // Tasks that were sized for small records overdraw it a little before they stop.
      EXPECT_LE(source->peak, jump == 0 ? kBudget + 2 * GrowingSource::kLarge : 2 * kBudget);
      EXPECT_TRUE(eventually([&] { return *source->live > 0; })) << "nothing was read ahead";
      iterator.close();
      EXPECT_TRUE(
          eventually([&] { return *source->live == 0 && resources.memory->has_room(kBudget); }));
    }
  }
}

TEST(Budget, CountsRecordsThatTheUsersCodePassesOn) {
  constexpr size_t kBudget = 2 * GrowingSource::kLarge;
  const auto source = std::make_shared<GrowingSource>(0);
  const auto calls = std::make_shared<std::atomic<int>>(0);
  const Resources resources(1, kBudget);
  Iterator iterator(make_map_stream(observed(source_node(source), [calls](Position) { ++*calls; }),
                                    kInfinite, {.user_threads = 1}, resources));
  iterator.start();
  EXPECT_TRUE(eventually([&] { return *calls >= 2; }) && pool_falls_idle());
  EXPECT_LE(source->peak, kBudget);
  EXPECT_FALSE(resources.memory->has_room(1));
}

TEST(Budget, OfLessThanOneRecordStillLetsTheStreamAdvance) {
  const auto source = std::make_shared<GrowingSource>(0);
  Iterator iterator(make_map_stream(source_node(source), kInfinite, {}, Resources(4, 1)));
  for (Position at = 0; at < 20; ++at) ASSERT_EQ(first_integer(iterator.next()), at);
  EXPECT_LE(source->peak, size_t{2 * GrowingSource::kLarge});
}

TEST(BatchStream, CopiesNothingWhenBlocksAreWholeBatches) {
  const auto source = std::make_shared<GrowingSource>(kInfinite);
  const ReadSettings settings{.unit = 8, .fixed_block_slots = 16};
  // The stream begins off a multiple of the unit, and ends with a short batch.
  Iterator iterator(make_batch_stream(
      make_map_stream(source_node(source), 3 + 16 * 5 + 11, settings), 8, false, make_stacker()));
  iterator.restore(state_at(3));
  for (Position first = 3; const std::optional<Element> batch = iterator.next(); first += 8) {
    EXPECT_EQ(first_integer(batch), first);
    // A copy would not be owned by a column of the source, which alone has this mark.
    const ArrayColumn* column = &expect_array(*batch->column);
    while (!column->owners.empty() && column->owners[0]) {
      column = static_cast<const ArrayColumn*>(column->owners[0].get());
    }
    EXPECT_FALSE(column->owners.empty()) << first;
  }
}

TEST(Iterator, DroppedHalfReadLeavesNothingBehind) {
  const auto threads = [] {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  };
  const auto most_threads = threads() + static_cast<ptrdiff_t>(ThreadPool::instance().size()) + 1;
  std::vector<std::weak_ptr<const Node>> plans;
  std::vector<Element> kept;
  for (size_t round = 0; round < 200; ++round) {
    const NodePtr plan = round % 2 == 0 ? counting() : observed(counting(), [](Position) {});
    plans.push_back(plan);
    StreamPtr stream =
        make_batch_stream(make_map_stream(plan, kInfinite), 3, false, make_stacker());
    Iterator iterator(round % 4 == 0 ? make_ahead_stream(std::move(stream)) : std::move(stream));
    iterator.start();
    if (round % 3 > 0) kept.push_back(iterator.next().value());
  }
  EXPECT_TRUE(eventually([&] {
    return std::ranges::all_of(plans, [](const auto& plan) { return plan.expired(); }) &&
           threads() <= most_threads;
  }));
  for (const Element& batch : kept) EXPECT_EQ(show(*batch.column, batch.row), "int64(3,) 0 1 2");
}

TEST(Iterator, SharedByThreadsGivesEachElementOnce) {
  constexpr Position kLength = 2000;
  const NodePtr with_user_code = observed(counting(), [](Position) {});
  for (const StreamPtr& stream : {make_ahead_stream(make_map_stream(counting(), kLength)),
                                  make_map_stream(with_user_code, kLength),
                                  make_map_stream(with_user_code, kLength, {.user_threads = 0})}) {
    Iterator iterator(stream);
    std::vector<std::atomic<int>> deliveries(kLength);
    std::vector<std::thread> consumers(4);
    for (std::thread& consumer : consumers) {
      consumer = std::thread([&] {
        while (const std::optional<Element> element = iterator.next()) {
          ++deliveries.at(first_integer(element));
          EXPECT_GT(iterator.state().at("next_index").as_int(), first_integer(element));
        }
      });
    }
    for (std::thread& consumer : consumers) consumer.join();
    EXPECT_EQ(std::count(deliveries.begin(), deliveries.end(), 1), kLength);
  }
}

TEST(Iterator, GoesOnFromWhereItWasAfterARefusedState) {
  Iterator iterator(make_ahead_stream(
      make_batch_stream(make_map_stream(counting(), 100), 2, false, make_stacker())));
  EXPECT_EQ(first_integer(iterator.next()), 0);
  EXPECT_ERROR(kIndex, "out of range", iterator.restore(state_at(101)));
  EXPECT_ERROR(kIndex, "out of range", iterator.restore(state_at(-1)));
  EXPECT_ERROR(kValue, "not of this pipeline", iterator.restore(Json::Dict{{"other", 1}}));
  EXPECT_ERROR(kValue, "integer", iterator.restore(Json::Dict{{"next_index", "4"}}));
  EXPECT_EQ(first_integer(iterator.next()), 2);
}

TEST(Iterator, LosesNothingToAnInterruption) {
  bool interrupted = false;
  const NodePtr plan = observed(counting(), [&](Position at) {
    if (at == 6 && !std::exchange(interrupted, true)) throw Interruption();
  });
  Iterator iterator(
      make_batch_stream(make_map_stream(plan, 100, {.user_threads = 0}), 4, false, make_stacker()));
  EXPECT_EQ(first_integer(iterator.next()), 0);
  EXPECT_THROW(iterator.next(), Interruption);
  const Element batch = iterator.next().value();
  EXPECT_EQ(show(*batch.column, batch.row), "int64(4,) 4 5 6 7");
}

TEST(Iterator, ReachesTheLastOfAllPositions) {
  Iterator iterator(make_map_stream(counting(), kInfinite, {.unit = 7}));
  iterator.restore(state_at(kInfinite - 100));
  for (Position at = kInfinite - 100; at < kInfinite; ++at) {
    ASSERT_EQ(first_integer(iterator.next()), at);
  }
  EXPECT_FALSE(iterator.next());
}

TEST(Iterator, CloseEndsAWaitForCodeThatIsStuck) {
  const auto phase = std::make_shared<std::atomic<int>>(0);
  Iterator iterator(make_map_stream(observed(counting(),
                                             [phase](Position) {
                                               int not_called = 0;
                                               phase->compare_exchange_strong(not_called, 1);
                                               eventually([&] { return *phase == 2; });
                                             }),
                                    100));
  std::thread consumer([&] { EXPECT_ERROR(kValue, "closed", iterator.next()); });
  EXPECT_TRUE(eventually([&] { return *phase == 1; }));
  iterator.close();
  consumer.join();
  *phase = 2;
  EXPECT_ERROR(kValue, "closed", iterator.next());
  EXPECT_TRUE(iterator.state() == state_at(0));
}

TEST(Iterator, ADamagedRecordFailsInItsTurnAndNamesItsPlace) {
  const TemporaryFolder folder;
  const std::string path = folder / "records";
  write_records(*make_array_record_writer(path, ArrayRecordOptions::parse("uncompressed")),
                {"first", "second", "third"});
  std::string bytes = read_bytes(path);
  bytes[bytes.find("first")] = 'F';
  write_bytes(path, bytes);
  const auto records =
      std::make_shared<RecordSet>(RecordFormat::kArrayRecord, std::vector<Shard>{{path}});
  const NodePtr reversed =
      index_node(make_slice(3, 2, -1, 3, false), {source_node(make_record_source(records))});
  Iterator iterator(make_map_stream(reversed, 6, {.fixed_block_slots = 64}));
  for (int epoch = 0; epoch < 2; ++epoch) {
    for (const char* expected : {"bytes() third", "bytes() second"}) {
      const Element element = iterator.next().value();
      EXPECT_EQ(show(*element.column, element.row), expected);
    }
    const FailurePtr failure = iterator.next().value().failure;
    ASSERT_TRUE(failure);
    EXPECT_ERROR(kData, path + ", record 0: checksum mismatch", rethrow(*failure));
    EXPECT_EQ(failure->origin().source, path);
  }
}

TEST(Crew, OfOneCallsEachElementThroughTheWholePlanInOrder) {
  for (const size_t user_threads : {0, 1}) {
    for (const size_t block_slots : {0, 1, 3, 64}) {
      Positions calls;
      const NodePtr first = observed(counting(), [&](Position at) { calls.push_back(2 * at); });
      const NodePtr second = observed(first, [&](Position at) { calls.push_back(2 * at + 1); });
      Iterator iterator(make_map_stream(
          second, 300, {.user_threads = user_threads, .fixed_block_slots = block_slots}));
      for (Position at = 0; at < 300; ++at) {
        ASSERT_EQ(first_integer(iterator.next()), at);
        if (user_threads == 0) {
          ASSERT_EQ(std::ssize(calls), 2 * at + 2);
        }
      }
      EXPECT_EQ(calls, up_to(600));
    }
  }
}

TEST(Crew, RunsNoFurtherAheadThanItsBuffer) {
  constexpr Position kBuffer = 40;
  std::atomic<Position> asked_for{0};
  const NodePtr plan = observed(counting(), [&](Position at) {
    // The task that the consumer is in the middle of no longer counts.
    EXPECT_LT(at, asked_for + kBuffer + kBuffer / 4);
  });
  Iterator iterator(make_map_stream(plan, 1000, {.user_threads = 4, .user_buffer = kBuffer}));
  for (Position at = 0; at < 1000; ++at) {
    asked_for = at + 1;
    ASSERT_EQ(first_integer(iterator.next()), at);
    if (at % 100 == 0) {
      ASSERT_TRUE(pool_falls_idle());
    }
  }
}

TEST(Crew, GrowsToItsLimitWhenCallsWaitForEachOther) {
  std::atomic<int> arrived{0};
  std::atomic<int> inside{0};
  const NodePtr plan = observed(counting(), [&](Position) {
    EXPECT_LE(++inside, 4);
    ++arrived;
    while (arrived < 4) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    --inside;
  });
  Iterator iterator(make_map_stream(plan, 50, {.user_threads = 4}));
  for (Position at = 0; at < 50; ++at) ASSERT_EQ(first_integer(iterator.next()), at);
}

TEST(Crew, MayIterateAnotherPipeline) {
  const NodePtr plan = observed(counting(), [](Position at) {
    Iterator inner(make_map_stream(observed(counting(), [](Position) {}), kInfinite));
    inner.restore(state_at(at));
    EXPECT_EQ(first_integer(inner.next()), at);
  });
  Iterator iterator(make_map_stream(plan, 30));
  for (Position at = 0; at < 30; ++at) ASSERT_EQ(first_integer(iterator.next()), at);
}

// Dropping a value of the host's can run any of its code, such as code that uses the iterator.
TEST(Crew, DropsAbandonedResultsOutsideItsLock) {
  struct Progress {
    std::atomic<bool> called{false};
    std::atomic<bool> abandoned{false};
    std::atomic<bool> dropped{false};
  };
  class Slow final : public Source {
   public:
    explicit Slow(std::function<Owner()> make)
        : Source("slow", Venue::kUser), make_(std::move(make)) {}
    Origin origin(Position /*position*/) const override { return {}; }
    Block read(PositionSpan positions, Workspace& /*workspace*/) const override {
      const auto objects = std::make_shared<ForeignColumn>(positions.size());
      objects->owners.push_back(make_());
      return {objects, {}};
    }

   private:
    const std::function<Owner()> make_;
  };
  const auto progress = std::make_shared<Progress>();
  std::optional<Iterator> iterator;
  const auto source = std::make_shared<Slow>([progress, &iterator] {
    progress->called = true;
    eventually([&] { return progress->abandoned.load(); });
    return Owner(nullptr, [progress, &iterator](const void*) {
      iterator->restore(state_at(1));
      progress->dropped = true;
    });
  });
  iterator.emplace(make_map_stream(source_node(source), 1));
  iterator->start();
  ASSERT_TRUE(eventually([&] { return progress->called.load(); }));
  iterator->restore(state_at(1));
  progress->abandoned = true;
  EXPECT_TRUE(eventually([&] { return progress->dropped.load(); }));
}

}  // namespace
}  // namespace headrace
