#include "headrace/plan/meter.h"

#include <algorithm>
#include <array>
#include <thread>

#include "expect.h"

namespace headrace {
namespace {

// Greenlets do this: the first timer ends first, and other frames take its place on the stack.
TEST(MeterTimer, OutlivesTheTimerAroundIt) {
  Meter first("first", Venue::kUser);
  Meter second("second", Venue::kUser);
  alignas(MeterTimer) std::array<unsigned char, sizeof(MeterTimer)> stack{};
  auto* early = new (stack.data()) MeterTimer(first);
  {
    const MeterTimer late(second);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
    early->~MeterTimer();
    stack.fill(0xFF);
  }
  EXPECT_EQ(std::ranges::count(stack, 0xFF), std::ssize(stack));
  EXPECT_GE(first.wall_time, kMillisecond);
  EXPECT_GE(second.wall_time, kMillisecond);
}

}  // namespace
}  // namespace headrace
