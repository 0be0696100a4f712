#pragma once

#include <sys/types.h>

#include <memory>
#include <string>

namespace headrace {

// Closes a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  ~Descriptor();
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;

  int number() const { return number_; }

 private:
  int number_;
};

using DescriptorPtr = std::shared_ptr<const Descriptor>;

// Opens a file, closing retained descriptors if the process has run out. Null on failure, with
// errno set.
DescriptorPtr open_descriptor(const std::string& path, int flags);

// Keeps a descriptor open for as long as there is room: the retained ones take at most half of what
// the process may have, and the oldest goes first. Returns a ticket for forget_descriptor().
uint64_t retain_descriptor(DescriptorPtr descriptor);
void forget_descriptor(uint64_t ticket);

}  // namespace headrace
