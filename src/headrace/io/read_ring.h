#pragma once

#include <span>

#include "headrace/io/file.h"

namespace headrace {

// Reads many extents with one system call, through io_uring. It takes only what is in the page
// cache; the kernel starts to fetch the rest, all at once.
//
// Calls `unread` for each request that it has not filled. That is all of them where there is no
// io_uring, where HEADRACE_IO_URING is 0, and on threads that are not the engine's own, which may
// fork. Returns false if this file cannot be read so.
bool read_cached(int descriptor, std::span<const ReadRequest> requests,
                 FunctionRef<void(const ReadRequest&)> unread);

}  // namespace headrace
