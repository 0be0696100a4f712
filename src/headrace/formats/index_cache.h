#pragma once

#include <functional>
#include <memory>
#include <string>

#include "headrace/base/settings.h"
#include "headrace/formats/offset_table.h"
#include "headrace/formats/record_file.h"
#include "headrace/formats/zlib_stream.h"

// Random access to formats that have no index of their own.
namespace headrace {

struct Index {
  OffsetTable offsets;  // Of each record, then of the end.
  std::string notes;    // Whatever else the format keeps.
};

// How to find the records of one format.
struct IndexedFormat {
  const char* folder;  // Within the cache folder.

  // Whether the file must be decoded before it can seek. Throws if it is of another format.
  std::function<bool(const File&)> needs_copy;
  std::function<Index(const File&)> scan_in_place;
  // Indexes what the file decodes to, which `sink` receives piece by piece.
  std::function<Index(const File&, const Limits&, ByteSink sink)> scan_into_copy;

  // The options that the index depends on. A file has an entry for each.
  std::string variant = {};
};

struct Indexed {
  FilePtr data;  // The file itself, or its decoded copy.
  Index index;
};

// The folder that keeps, for each file of a format, one entry: its index and any decoded copy.
// docs/formats.md gives the layout. Several processes may use one folder at once.
class IndexCache {
 public:
  // Reads the folder and the limits from the environment.
  explicit IndexCache(IndexedFormat format);

  // For another variant of the same format.
  IndexCache with(IndexedFormat format) const;

  // From the entry, if that is whole and of this very content; else builds the entry anew.
  Indexed open(const FilePtr& file) const;

  // Builds the entry anew. If it cannot be stored, the result lasts as long as it is in use.
  Indexed rebuild(const FilePtr& file) const;

  const Limits& limits() const { return limits_; }

 private:
  class Usage;

  std::string entry_path(const File& file) const;
  Indexed decode(const File& file) const;

  std::shared_ptr<const IndexedFormat> format_;
  std::string folder_;
  Limits limits_;
  std::shared_ptr<Usage> usage_;
};

// A file with its index. Safe for any number of threads.
class IndexedFile {
 public:
  // Gives the record that lies in `stored`. Must throw a DataError if a copy's bytes are not those
  // that were indexed; the copy is then made anew.
  using Unwrap = FunctionRef<std::string_view(int64_t number, std::string_view stored)>;

  IndexedFile(FilePtr file, IndexCache cache);

  // As in RecordFile. `overhead` bytes of each stored record do not count towards the limit.
  void read(RecordNumbers numbers, std::span<std::string_view> records, Arena& arena,
            size_t overhead, Unwrap unwrap) const;
  void will_read(RecordNumbers numbers) const;

  const std::string& name() const { return file_->name(); }
  const std::string& notes() const { return index_.notes; }
  int64_t count() const { return static_cast<int64_t>(index_.offsets.size() - 1); }
  uint64_t bytes() const { return index_.offsets[count()]; }
  bool has_copy() const { return has_copy_; }

 private:
  std::vector<Extent> extents_of(RecordNumbers numbers) const;
  void read_from_copy(FunctionRef<void(const File&)> read_from) const;

  const FilePtr file_;
  const IndexCache cache_;
  Index index_;
  bool has_copy_ = false;
  mutable FilePtr data_;
  mutable bool copy_is_fresh_ = false;  // If so, damage in it is damage in the file.
};

}  // namespace headrace
