#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "headrace/base/workspace.h"

namespace headrace {

// A file's name as the user gave it, for messages, and where it is whatever the working directory
// becomes.
struct FilePath {
  FilePath(std::string given);  // NOLINT(google-explicit-constructor)
  FilePath(std::string given, std::string resolved)
      : name(std::move(given)), absolute(std::move(resolved)) {}

  std::string name;
  std::string absolute;
};

struct Extent {
  uint64_t offset;
  uint64_t size;
};

struct ReadRequest {
  Extent extent;
  char* target;
};

// Differs between two states of a file's content.
struct FileStamp {
  uint64_t size = 0;
  int64_t modified = 0;
  int64_t changed = 0;
  uint64_t sample_hash = 0;

  bool operator==(const FileStamp&) const = default;
};

// The content that a file had when it was opened. Safe for any number of threads.
class File {
 public:
  virtual ~File() = default;

  virtual const FilePath& path() const = 0;
  virtual const FileStamp& stamp() const = 0;

  // Fills every target, or throws: a DataError if that content is no longer there.
  virtual void read(std::span<const ReadRequest> requests) const = 0;

  // Starts fetching the extents from slow storage, without waiting for them.
  virtual void will_read(std::span<const Extent> extents) const = 0;

  const std::string& name() const { return path().name; }
  uint64_t size() const { return stamp().size; }
};

using FilePtr = std::shared_ptr<const File>;

void read_into(const File& file, Extent extent, char* target);
std::string read_string(const File& file, Extent extent);

// Reads extents that ascend and do not overlap, near neighbours in one request. Returns where in
// `arena` each one lies.
std::vector<char*> read_merged(const File& file, std::span<const Extent> extents, Arena& arena);

}  // namespace headrace
