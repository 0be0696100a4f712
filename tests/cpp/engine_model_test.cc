// Runs random plans on the engine and on a model that has no blocks, threads or trails.

#include <algorithm>
#include <random>

#include "expect.h"
#include "headrace/engine/ahead_stream.h"
#include "headrace/engine/iterator.h"
#include "headrace/engine/map_stream.h"
#include "headrace/stages/batch.h"
#include "headrace/stages/batch_stream.h"
#include "headrace/stages/element_stream.h"
#include "headrace/stages/reorder.h"
#include "headrace/stages/select.h"
#include "headrace/stages/sources.h"

namespace headrace {
namespace {

// An array of integers, a failure, or with neither a hole.
struct Value {
  std::string text() const {
    if (items.empty()) return failure.empty() ? "None" : "! " + failure;
    std::string text = "int64" + describe_shape(shape);
    for (const int64_t item : items) text += concat(" ", item);
    return text;
  }

  Shape shape;
  std::vector<int64_t> items;
  std::string failure;
};

Value failed(std::string message) { return {{}, {}, std::move(message)}; }

std::string text_of(const Element& element) {
  if (element.column) return show(*element.column, element.row);
  if (!element.failure) return "None";
  return "! " + (element.failure->stage == "batch" ? "unlike" : message_of(*element.failure));
}

Value collated(const std::vector<Value>& members) {
  for (const Value& member : members) {
    if (!member.failure.empty()) return member;
  }
  Value batch{members[0].shape, {}, {}};
  for (const Value& member : members) {
    if (member.shape != batch.shape || member.items.size() != members[0].items.size()) {
      return failed("unlike");
    }
    batch.items.insert(batch.items.end(), member.items.begin(), member.items.end());
  }
  if (batch.items.empty()) return {};
  batch.shape.insert(batch.shape.begin(), std::ssize(members));
  return batch;
}

using Function = std::function<Value(Value, Position)>;

// Native code throws and lets the engine find the slot; the user's code must not run twice.
void append_value(BlockBuilder& block, const Value& value, const Stage& stage) {
  if (!value.items.empty()) {
    return block.append_rows(array_column(DType::kInt64, value.shape, value.items), 0, 1);
  }
  if (value.failure.empty()) return block.append_gap(nullptr);
  try {
    fail(ErrorKind::kValue, value.failure);
  } catch (const Error&) {
    if (stage.venue() == Venue::kNative) throw;
    block.append_gap(current_failure(stage.name()));
  }
}

class FunctionStage final : public ElementStage {
 public:
  FunctionStage(Venue venue, Function function)
      : ElementStage("function", venue), function_(std::move(function)) {}

  Block apply(const ColumnPtr& input, PositionSpan positions,
              Workspace& /*workspace*/) const override {
    BlockBuilder output;
    for (size_t row = 0; row < input->rows; ++row) {
      const auto* mixed = input->as<MixedColumn>();
      const RowRange entry = mixed != nullptr ? mixed->entries[row] : RowRange{input, row, 1};
      const ArrayColumn& array = expect_array(*entry.column);
      const ShapeView shape = array.shapes[entry.begin];
      const auto* items = reinterpret_cast<const int64_t*>(array.row(entry.begin));
      const Value value{{shape.begin(), shape.end()}, {items, items + item_count(shape)}, {}};
      append_value(output, function_(value, positions.empty() ? 0 : positions[row]), *this);
    }
    return output.finish();
  }

 private:
  const Function function_;
};

class UserSource final : public Source {
 public:
  UserSource() : Source("source", Venue::kUser) {}

  static Value at(Position position) { return {{}, {position}, {}}; }
  Origin origin(Position /*position*/) const override { return {}; }

  Block read(PositionSpan positions, Workspace& /*workspace*/) const override {
    return {integer_column({positions.begin(), positions.end()}), {}};
  }
};

struct Plan {
  NodePtr node;
  Position length;
  std::function<Value(Position)> at;
};

// An element, and the position to go on from.
struct Step {
  Value value;
  Position next;
};
using Steps = std::vector<Step>;

class Generator {
 public:
  explicit Generator(uint32_t seed) : random_(seed), has_user_code_(seed % 2 == 1) {}

  Position pick(Position lowest, Position highest) {
    return lowest + static_cast<Position>(random_() % (highest - lowest + 1));
  }

  Venue venue() { return has_user_code_ && pick(0, 1) == 0 ? Venue::kUser : Venue::kNative; }

  Function function() {
    const Position drop = pick(0, 2) == 0 ? pick(1, 6) : kInfinite;
    const Position refuse = pick(0, 2) == 0 ? pick(4, 13) : kInfinite;
    return [drop, refuse](Value value, Position position) {
      const int64_t first = value.items[0];
      if ((first + 1) % refuse == 0) return failed(concat("refused ", first));
      if ((first + 1) % drop == 0) return Value();
      for (int64_t& item : value.items) item += 1000 * (position % 7 + 1);
      return value;
    };
  }

  Plan plan(int depth) {
    if (depth == 0) return source();
    Plan parent = plan(depth - 1);
    switch (pick(0, 8)) {
      case 0: return sliced(parent);
      case 1: return {parent.node, parent.length * 2, parent.at};
      case 2: return batched(parent);
      case 3: return concatenated(parent, plan(depth / 2));
      case 4: return mixed(parent, plan(depth / 2));
      case 5: return selected(parent, plan(depth / 2));
      default: return mapped(parent);
    }
  }

 private:
  Plan source() {
    const Position length = pick(1, 50);
    if (venue() == Venue::kUser) {
      return {source_node(std::make_shared<UserSource>()), length, UserSource::at};
    }
    if (pick(0, 2) > 0) {
      return {source_node(make_range_source(5, 3, length)), length, [length](Position at) {
                return Value{{}, {5 + 3 * (at % length)}, {}};
              }};
    }
    constexpr Position kLength = 60'000;  // Shuffling a short dataset is slow.
    const IndexStagePtr shuffle = make_shuffle(kLength, random_());
    return {index_node(shuffle, {source_node(make_range_source(0, 1, kLength))}), length,
            [shuffle](Position at) {
              return Value{{}, {shuffle->route({&at, 1}).branches[0].positions[0] % kLength}, {}};
            }};
  }

  Plan mapped(const Plan& parent) {
    const Function map = function();
    return {element_node(std::make_shared<FunctionStage>(venue(), map), parent.node), parent.length,
            [=](Position at) {
              const Value value = parent.at(at);
              return value.items.empty() ? value : map(value, at);
            }};
  }

  Plan sliced(const Plan& parent) {
    const Position start = pick(0, parent.length - 1);
    const Position step = pick(0, 1) == 0 ? -1 : 2;
    const Position length = step < 0 ? start + 1 : (parent.length - start + 1) / 2;
    return {index_node(make_slice(parent.length, start, step, length, false), {parent.node}),
            length, [=](Position at) {
              return parent.at(start + at % length * step + at / length * parent.length);
            }};
  }

  Plan batched(const Plan& parent) {
    const Position size = pick(1, 4);
    const Position length = (parent.length + size - 1) / size;
    return {index_node(make_batch(parent.length, size, length, make_stacker()), {parent.node}),
            length, [=](Position at) {
              std::vector<Value> members;
              const Position first = at % length * size;
              for (Position i = first; i < std::min(parent.length, first + size); ++i) {
                members.push_back(parent.at(at / length * parent.length + i));
              }
              return collated(members);
            }};
  }

  static Plan concatenated(const Plan& a, const Plan& b) {
    const Position length = a.length + b.length;
    return {index_node(make_concatenate({a.length, b.length}), {a.node, b.node}), length,
            [=](Position at) {
              const Position offset = at % length;
              return offset < a.length ? a.at(at / length * a.length + offset)
                                       : b.at(at / length * b.length + offset - a.length);
            }};
  }

  static Plan mixed(const Plan& a, const Plan& b) {
    return {index_node(make_mix({100, 200}), {a.node, b.node}), a.length + b.length,
            [=](Position at) { return at % 3 == 0 ? a.at(at / 3) : b.at(at - at / 3 - 1); }};
  }

  // Its routing fails now and then.
  Plan selected(const Plan& a, const Plan& b) {
    const Selector selector = [](Position at) {
      if (at % 17 == 11) fail(ErrorKind::kValue, "no route");
      return Selection{static_cast<size_t>(at / 5 % 2), at / 2};
    };
    return {index_node(make_select("select", venue(), 2, selector), {a.node, b.node}), a.length,
            [=](Position at) {
              return at % 17 == 11 ? failed("no route") : (at / 5 % 2 == 0 ? a : b).at(at / 2);
            }};
  }

  std::mt19937 random_;
  const bool has_user_code_;
};

Steps in_batches(const Steps& steps, size_t size, bool drop_remainder, Position end) {
  Steps batches;
  std::vector<Value> members;
  for (const Step& step : steps) {
    members.push_back(step.value);
    if (members.size() < size && step.value.failure.empty()) continue;
    batches.push_back({collated(std::exchange(members, {})), step.next});
  }
  if (!members.empty() && !drop_remainder) batches.push_back({collated(members), end});
  return batches;
}

struct Pipeline {
  std::function<StreamPtr(const ReadSettings&, const Resources&)> open;
  Steps steps;
  Position length;
};

Pipeline random_pipeline(Generator& generator) {
  const Plan plan = generator.plan(static_cast<int>(generator.pick(0, 4)));
  const Position length = generator.pick(0, 20) == 0 ? 0 : generator.pick(1, 80);
  const bool keep_holes = generator.pick(0, 4) == 0;
  Pipeline pipeline{[=](const ReadSettings& settings, const Resources& resources) {
                      return make_map_stream(plan.node, length, settings, resources, keep_holes);
                    },
                    {},
                    length};
  for (Position at = 0; at < length; ++at) {
    const Value value = plan.at(at);
    if (keep_holes || value.text() != "None") pipeline.steps.push_back({value, at + 1});
  }
  for (Position stages = generator.pick(0, 3); stages > 0; --stages) {
    std::function<StreamPtr(StreamPtr, const Resources&)> add;
    if (const Position kind = generator.pick(0, 4); kind < 2) {
      const auto size = static_cast<size_t>(generator.pick(1, 5));
      const bool drop = generator.pick(0, 1) == 0;
      pipeline.steps = in_batches(pipeline.steps, size, drop, length);
      add = [=](const StreamPtr& parent, const Resources& resources) {
        return make_batch_stream(parent, size, drop, make_stacker(), resources.threads);
      };
    } else if (kind == 2) {
      const Function map = generator.function();
      const auto stage = std::make_shared<FunctionStage>(generator.venue(), map);
      for (Step& step : pipeline.steps) {
        if (!step.value.items.empty()) step.value = map(step.value, 0);
      }
      add = [=](const StreamPtr& parent, const Resources& resources) {
        return make_element_stream(parent, stage, resources.threads);
      };
    } else {
      add = [](const StreamPtr& parent, const Resources& resources) {
        return parent->venue() == Venue::kNative ? make_ahead_stream(parent, resources) : parent;
      };
    }
    pipeline.open = [add, open = pipeline.open](const ReadSettings& settings,
                                                const Resources& resources) {
      return add(open(settings, resources), resources);
    };
  }
  return pipeline;
}

Json modelled_state_at(Position position) { return Json::Dict{{"next_index", position}}; }

// Reads up to `count` steps from `first` on, and the end if they reach it.
void expect_steps(Iterator& iterator, const Pipeline& pipeline, size_t first, size_t count) {
  const auto position = [&] { return iterator.state().at("next_index").as_int(); };
  ASSERT_EQ(position(), first == 0 ? 0 : pipeline.steps[first - 1].next);
  for (size_t i = first; i < first + count; ++i) {
    const std::optional<Element> element = iterator.next();
    if (i == pipeline.steps.size()) {
      ASSERT_FALSE(element || iterator.next()) << "read on from step " << first;
      ASSERT_EQ(position(), pipeline.length);
      return;
    }
    ASSERT_EQ(element ? text_of(*element) : "the end", pipeline.steps[i].value.text())
        << "step " << i << ", read from step " << first;
    ASSERT_EQ(position(), pipeline.steps[i].next) << "step " << i << ", read from step " << first;
  }
}

class EngineModel : public testing::TestWithParam<size_t> {};

TEST_P(EngineModel, GivesTheSameElementsAndStatesFromEveryPosition) {
  for (uint32_t seed = 0; seed < 120 && !HasFailure(); ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    Generator generator(seed + 1000 * GetParam());
    const Pipeline pipeline = random_pipeline(generator);
    const size_t all = pipeline.steps.size() + 1;
    ReadSettings settings;
    settings.user_threads = generator.pick(0, 3);
    settings.user_buffer = generator.pick(0, 1) == 0 ? 500 : generator.pick(0, 9);
    settings.unit = generator.pick(1, 5);
    settings.fixed_block_slots = GetParam();
    const size_t memory = generator.pick(0, 2) == 0 ? generator.pick(1, 3000) : 1 << 20;

    for (const size_t threads : {1, 2, 4}) {
      Iterator iterator(pipeline.open(settings, Resources(threads, memory)));
      expect_steps(iterator, pipeline, 0, all);
    }
    // Backwards, so that work still under way is never for the positions that are wanted.
    Iterator iterator(pipeline.open(settings, Resources(1 + seed % 4, memory)));
    for (size_t first = all; first-- > 0 && !HasFailure();) {
      iterator.restore(modelled_state_at(first == 0 ? 0 : pipeline.steps[first - 1].next));
      expect_steps(iterator, pipeline, first, first % 16 == 1 ? all : 2);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(BlockSlots, EngineModel, testing::Values(0, 1, 3, 64),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace headrace
