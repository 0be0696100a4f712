#pragma once

#include "headrace/io/transfer.h"

namespace headrace {

// The version of an object that is there now. Once it has been replaced, reads are SystemErrors.
FilePtr open_remote_file(FilePath path);

// A version that a listing has given, so that opening it costs no request.
FilePtr open_remote_file(FilePath path, ObjectVersion version);

// See read_in_order().
FilePtr fetch_ahead_of_reads(FilePtr file);

}  // namespace headrace
