#pragma once

#include <string>
#include <vector>

#include "headrace/io/file.h"

namespace headrace {

// The files of a folder that has one subfolder for each class.
struct ClassListing {
  std::vector<std::string> classes;
  // Paths from the root, each ended by a null character, class after class.
  std::string files;
  // For remote files, each one's size, a space and its tag, ended likewise; only the end if
  // unknown.
  std::string versions;
};

// Lists the files whose names end in one of `extensions`, which are in lower case. The order is
// torchvision's: by class, then by the folder's path, then by name. Symbolic links are followed,
// unless they lead to a folder that holds them. Hidden names and systems' litter are left out.
ClassListing list_class_folders(const FilePath& root, const std::vector<std::string>& extensions);

}  // namespace headrace
