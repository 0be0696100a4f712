#include "headrace/io/class_folders.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <utf8proc.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <utility>

#include "headrace/base/host.h"

namespace headrace {
namespace {

using Names = std::vector<std::string>;
using FolderId = std::pair<dev_t, ino_t>;

// Sorts as Python sorts file names, in which a byte that is not UTF-8 counts as U+DC00 plus itself.
std::string sort_key(std::string_view name) {
  std::string key;
  while (!name.empty()) {
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(name.data());
    utf8proc_int32_t code_point = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(bytes, std::ssize(name), &code_point);
    if (length > 0) {
      key += name.substr(0, length);
    } else {
      key += {'\xED', static_cast<char>(0xB0 | *bytes >> 6), static_cast<char>(*bytes & 0xBF)};
    }
    name.remove_prefix(std::max<utf8proc_ssize_t>(length, 1));
  }
  return key;
}

void sort_names(Names& names) {
  if (std::ranges::all_of(names, is_utf8)) return std::sort(names.begin(), names.end());
  std::multimap<std::string, std::string> by_key;
  for (std::string& name : names) by_key.emplace(sort_key(name), name);
  names.clear();
  for (auto& [key, name] : by_key) names.push_back(std::move(name));
}

bool is_litter(std::string_view name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" || name == "lost+found";
}

bool has_extension(std::string_view name, const Names& extensions) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  return std::ranges::any_of(extensions, [&](const std::string& extension) {
    return name.size() >= extension.size() &&
           std::ranges::equal(name.substr(name.size() - extension.size()), extension, {}, lower);
  });
}

// A broken link counts as a file, so that a missing image is an error and not a smaller dataset.
bool is_folder(DIR* parent, const dirent& entry) {
  if (entry.d_type != DT_LNK && entry.d_type != DT_UNKNOWN) return entry.d_type == DT_DIR;
  struct stat status {};
  return fstatat(dirfd(parent), entry.d_name, &status, 0) == 0 && S_ISDIR(status.st_mode);
}

struct Entries {
  FolderId id;
  Names folders;
  Names files;
};

// `path` is empty or begins with a slash.
Entries read_folder(const FilePath& root, const std::string& path, const Names& extensions) {
  const auto close = [](DIR* open) { closedir(open); };
  const std::unique_ptr<DIR, decltype(close)> folder(opendir((root.absolute + path).c_str()));
  struct stat status {};
  if (!folder || fstat(dirfd(folder.get()), &status) != 0) {
    const int error = errno;
    throw SystemError(error, root.name + path);
  }
  Entries entries{{status.st_dev, status.st_ino}, {}, {}};
  while (true) {
    check_stop();
    errno = 0;
    const dirent* entry = readdir(folder.get());  // NOLINT(concurrency-mt-unsafe): one reader each
    if (entry == nullptr) break;
    if (is_litter(entry->d_name)) continue;
    if (is_folder(folder.get(), *entry)) {
      entries.folders.emplace_back(entry->d_name);
    } else if (has_extension(entry->d_name, extensions)) {
      entries.files.emplace_back(entry->d_name);
    }
  }
  if (const int error = errno) throw SystemError(error, root.name + path);
  return entries;
}

// In the form of ClassListing::files.
std::string list_class(const FilePath& root, FolderId root_id, const std::string& name,
                       const Names& extensions) {
  std::map<std::string, std::string> by_folder;
  std::vector<FolderId> ancestors{root_id};
  std::vector<std::pair<std::string, size_t>> pending{{name, 1}};  // A path, and its depth.
  while (!pending.empty()) {
    const auto [path, depth] = std::move(pending.back());
    pending.pop_back();
    Entries entries = read_folder(root, concat("/", path), extensions);
    ancestors.resize(depth);
    if (std::ranges::find(ancestors, entries.id) != ancestors.end()) continue;
    ancestors.push_back(entries.id);
    for (const std::string& folder : entries.folders)
      pending.emplace_back(concat(path, "/", folder), depth + 1);
    sort_names(entries.files);
    std::string& files = by_folder[sort_key(path)];
    for (const std::string& file : entries.files)
      files.append(path).append(1, '/').append(file).push_back('\0');
  }
  std::string files;
  for (const auto& [key, of_folder] : by_folder) files += of_folder;
  return files;
}

}  // namespace

ClassListing list_class_folders(const FilePath& root, const Names& extensions) {
  constexpr size_t kBytesOfWorkPerClass = size_t{1} << 20;
  if (root.absolute.find('\0') != std::string::npos) throw SystemError(EINVAL, root.name);
  ClassListing listing;
  run_interruptibly([&] {
    Entries top = read_folder(root, "", {});
    sort_names(top.folders);
    const size_t count = top.folders.size();
    Names by_class(count);
    Workspace().parallel_for(count, count * kBytesOfWorkPerClass, [&](size_t begin, size_t end) {
      for (size_t i = begin; i < end; ++i)
        by_class[i] = list_class(root, top.id, top.folders[i], extensions);
    });
    listing.classes = std::move(top.folders);
    for (std::string& files : by_class) listing.files += std::exchange(files, {});
  });
  return listing;
}

}  // namespace headrace
