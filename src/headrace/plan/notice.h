#pragma once

#include <string>
#include <vector>

#include "headrace/data/block.h"

namespace headrace {

// A warning for the user's log, which only a thread of the host can write to.
struct Notice {
  std::string text;
  FailurePtr failure;  // The one that it is about, if any.
};

// Safe on any thread. Past a hundred that nobody has taken, further ones are dropped.
void post_notice(Notice notice);
std::vector<Notice> take_notices();

}  // namespace headrace
