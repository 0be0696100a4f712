#include "headrace/plan/notice.h"

#include <utility>

#include "headrace/base/fork.h"

namespace headrace {
namespace {

struct Board {
  std::atomic<bool> has_notices{false};
  std::vector<Notice> notices;
};

}  // namespace

void post_notice(Notice notice) {
  constexpr size_t kMostPending = 100;
  auto& board = per_process<Board>();
  const std::lock_guard lock(leaf_mutex(&board));
  if (board.notices.size() < kMostPending) board.notices.push_back(std::move(notice));
  board.has_notices = true;
}

std::vector<Notice> take_notices() {
  auto& board = per_process<Board>();
  if (!board.has_notices.load(std::memory_order_relaxed)) return {};
  const std::lock_guard lock(leaf_mutex(&board));
  board.has_notices = false;
  return std::exchange(board.notices, {});
}

}  // namespace headrace
