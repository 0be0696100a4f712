#pragma once

#include "headrace/io/descriptor.h"
#include "headrace/io/file.h"

namespace headrace {

// Opens a regular file. It holds a descriptor only while the process can spare one, and is read
// with pread rather than mapped, so that a file cut short is an error and not a SIGBUS.
FilePtr open_local_file(FilePath path);

// A file that cannot be opened again, as it has no name; it keeps `descriptor`.
FilePtr adopt_local_file(FilePath path, DescriptorPtr descriptor);

// Does not wait for it. See Fetches, which counts it.
void fetch_into_page_cache(const Descriptor& file, Extent extent);

}  // namespace headrace
