#pragma once

#include <map>

#include "headrace/base/settings.h"
#include "headrace/io/class_folders.h"
#include "headrace/plan/stage.h"

namespace headrace {

// Whole files, each with the number of its class. It keeps no file open. Safe for any number of
// threads.
class ImageFolder {
 public:
  ImageFolder(FilePath root, ClassListing listing);

  Position size() const { return class_starts_.back(); }
  const ClassListing& listing() const { return listing_; }

  // The position of each class's first file, and then size().
  const Positions& class_starts() const { return class_starts_; }

  // Dicts of "image", the file's bytes, and "label". Positions may lie in any epoch.
  ColumnPtr read(PositionSpan positions, Workspace& workspace) const;

  // As in FetchesAhead.
  bool is_remote() const { return !version_offsets_.empty(); }
  void will_read(PositionSpan positions) const;

  // The image's own file, and its position in the first epoch.
  Origin origin(Position position) const;

 private:
  std::string path_of(Position position, const std::string& root) const;
  void read_together(PositionSpan positions, std::string_view* contents, Arena& arena) const;
  FilePtr remote_file(Position position) const;
  std::vector<FilePtr> fetch(PositionSpan positions) const;
  void read_remote(PositionSpan positions, std::string_view* contents, Arena& arena) const;

  FilePath root_;
  ClassListing listing_;
  std::vector<size_t> name_offsets_;
  Positions class_starts_;
  Limits limits_;
  std::vector<size_t> version_offsets_;
  mutable std::map<Position, std::weak_ptr<const File>> fetched_;
  mutable size_t sweep_at_ = 0;
};

SourcePtr make_image_folder_source(std::shared_ptr<const ImageFolder> folder, std::string name);

}  // namespace headrace
