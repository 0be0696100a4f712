// The threads of a pooled stream, for the sanitizers' sake. Tokenize is tested from Python.

#include "headrace/engine/pooled_stream.h"

#include "expect.h"
#include "headrace/base/bytes.h"
#include "headrace/engine/iterator.h"
#include "headrace/engine/map_stream.h"
#include "headrace/plan/bulk.h"
#include "headrace/stages/sources.h"

namespace headrace {
namespace {

constexpr int64_t kCount = 3000;

bool is_bad(int64_t number) { return number % 700 == 699; }

class Negate final : public ElementStage, public WorksInBulk {
 public:
  Negate() : ElementStage("negate") {}

  Block apply(const ColumnPtr& input, PositionSpan /*positions*/,
              Workspace& /*workspace*/) const override {
    std::vector<int64_t> numbers;
    for (size_t row = 0; row < input->rows; ++row) {
      const auto number = load<int64_t>(expect_array(*input).row(row));
      if (is_bad(number)) fail(ErrorKind::kValue, "bad");
      numbers.push_back(-number);
    }
    return {integer_column(numbers), {}};
  }
};

void expect_run(Iterator& iterator, int64_t begin, int64_t end) {
  for (int64_t number = begin; number < end; ++number) {
    const Element element = iterator.next().value_or(Element());
    ASSERT_EQ(element.failure != nullptr, is_bad(number));
    ASSERT_EQ(iterator.state().at("next_index").as_int(), number + 1);
    if (element.failure) continue;
    ASSERT_EQ(load<int64_t>(expect_array(*element.column).row(element.row)), -number);
  }
}

TEST(PooledStream, KeepsOrderFailuresAndStatesThroughRestores) {
  for (const size_t block_slots : {0, 1, 64}) {
    const Resources resources(block_slots == 1 ? 1 : 4);
    StreamPtr numbers = make_map_stream(source_node(make_range_source(0, 1, kCount)), kCount,
                                        {.fixed_block_slots = block_slots}, resources);
    Iterator iterator(apply_to_stream(std::move(numbers), {std::make_shared<Negate>()}, resources));
    expect_run(iterator, 0, kCount);
    EXPECT_FALSE(iterator.next().has_value());
    for (int64_t begin = 0; begin + 50 < kCount; begin += 170) {
      iterator.restore(Json::Dict{{"next_index", begin}});
      expect_run(iterator, begin, begin + 50);
    }
  }
}

}  // namespace
}  // namespace headrace
