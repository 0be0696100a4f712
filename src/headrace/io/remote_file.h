#pragma once

#include "headrace/io/file.h"

namespace headrace {

// The version of an object that is there now. Once it has been replaced, reads are SystemErrors.
FilePtr open_remote_file(FilePath path);

// See read_in_order().
FilePtr fetch_ahead_of_reads(FilePtr file);

}  // namespace headrace
