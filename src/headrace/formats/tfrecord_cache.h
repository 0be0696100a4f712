#pragma once

#include <memory>
#include <string>

#include "headrace/base/settings.h"
#include "headrace/formats/offset_table.h"

namespace headrace::tfrecord {

// Plain records and where they lie.
struct Indexed {
  FilePtr data;  // The file itself or, if that is compressed, its inflated copy.
  OffsetTable offsets;
};

// The folder that keeps, for each TFRecord file, one entry: its index and any inflated copy.
// docs/formats.md gives the layout. Several processes may use one folder at once.
class IndexCache {
 public:
  // Reads the folder and the limits from the environment.
  IndexCache();

  // From the entry, if that is whole and of this very content; else builds the entry anew.
  Indexed open(const FilePtr& file) const;

  // Builds the entry anew. If it cannot be stored, the result lasts as long as it is in use.
  Indexed rebuild(const FilePtr& file) const;

  const Limits& limits() const { return limits_; }

 private:
  class Usage;

  std::string entry_path(const File& file) const;
  Indexed inflate(const File& file) const;

  std::string folder_;
  Limits limits_;
  std::shared_ptr<Usage> usage_;
};

}  // namespace headrace::tfrecord
