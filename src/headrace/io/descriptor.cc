#include "headrace/io/descriptor.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <vector>

#include "headrace/base/fork.h"

namespace headrace {
namespace {

struct Retained {
  std::map<uint64_t, DescriptorPtr> by_ticket;
  uint64_t last_ticket = 0;
};

Retained& retained() {
  static auto* const table = new Retained;
  return *table;
}

size_t retained_count() {
  const std::lock_guard lock(leaf_mutex(&retained()));
  return retained().by_ticket.size();
}

// Returns whether it dropped any.
bool shrink_retained(size_t room) {
  std::vector<DescriptorPtr> dropped;  // Closed once the lock is free.
  const std::lock_guard lock(leaf_mutex(&retained()));
  auto& by_ticket = retained().by_ticket;
  while (by_ticket.size() > room) {
    dropped.push_back(std::move(by_ticket.extract(by_ticket.begin()).mapped()));
  }
  return !dropped.empty();
}

}  // namespace

Descriptor::~Descriptor() { close(number_); }

DescriptorPtr open_descriptor(const std::string& path, int flags) {
  if (path.find('\0') != std::string::npos) {
    errno = EINVAL;
    return nullptr;
  }
  while (true) {
    const int number = open(path.c_str(), flags | O_CLOEXEC, 0666);
    if (number >= 0) return std::make_shared<Descriptor>(number);
    const int error = errno;
    const bool exhausted = error == EMFILE || error == ENFILE;
    if (error == EINTR) continue;
    if (exhausted && shrink_retained(retained_count() / 2)) continue;
    errno = error;
    return nullptr;
  }
}

uint64_t retain_descriptor(DescriptorPtr descriptor) {
  constexpr size_t kMostRetained = 8192;
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  shrink_retained(std::min<size_t>(limit.rlim_cur / 2, kMostRetained));
  const std::lock_guard lock(leaf_mutex(&retained()));
  retained().by_ticket.emplace(++retained().last_ticket, std::move(descriptor));
  return retained().last_ticket;
}

void forget_descriptor(uint64_t ticket) {
  DescriptorPtr dropped;  // Closed once the lock is free.
  const std::lock_guard lock(leaf_mutex(&retained()));
  if (auto entry = retained().by_ticket.extract(ticket)) dropped = std::move(entry.mapped());
}

}  // namespace headrace
