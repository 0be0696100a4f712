#pragma once

#include <cstdint>

namespace headrace {

struct MemoryLeft {
  uint64_t total;
  uint64_t available;  // With the pages of files, which the kernel can drop.
};

// In bytes, within the machine and this process's cgroups of either version.
MemoryLeft memory_left();

}  // namespace headrace
