#include "headrace/stages/lanes.h"

#include <gtest/gtest.h>

#include "headrace/base/bytes.h"
#include "headrace/engine/ahead_stream.h"
#include "headrace/engine/iterator.h"
#include "headrace/engine/map_stream.h"
#include "headrace/stages/sources.h"

namespace headrace {
namespace {

// Lane i holds i, i + 4, ..., and has 2 i elements.
StreamPtr uneven_lanes(int64_t host, int64_t hosts) {
  ReadSettings settings;
  settings.fixed_block_slots = 1;
  std::vector<StreamPtr> lanes;
  for (int64_t lane = host; lane < 4; lane += hosts) {
    const NodePtr numbers = source_node(make_range_source(lane, 4, kInfinite));
    lanes.push_back(make_map_stream(numbers, 2 * lane, settings));
  }
  return make_ahead_stream(make_lanes_stream(lanes, host, hosts), Resources());
}

std::vector<int64_t> rest_of(Iterator& iterator) {
  std::vector<int64_t> values;
  while (const std::optional<Element> element = iterator.next())
    values.push_back(load<int64_t>(expect_array(*element->column).row(element->row)));
  return values;
}

TEST(Lanes, AHostTakesFromItsOwnInTurn) {
  Iterator iterator(uneven_lanes(1, 2));
  EXPECT_EQ(rest_of(iterator), (std::vector<int64_t>{1, 3, 5, 7, 11, 15, 19, 23}));
}

TEST(Lanes, ResumeAtEveryPositionWhileRunningAhead) {
  const std::vector<int64_t> all = {1, 2, 3, 5, 6, 7, 10, 11, 14, 15, 19, 23};
  Iterator iterator(uneven_lanes(0, 1));
  for (auto position = all.begin(); position != all.end(); ++position) {
    const Json state = iterator.state();
    EXPECT_EQ(rest_of(iterator), std::vector<int64_t>(position, all.end()));
    iterator.restore(state);
    iterator.next();
  }
}

}  // namespace
}  // namespace headrace
