#include "headrace/stages/image_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <utility>

#include "headrace/base/fork.h"
#include "headrace/base/host.h"
#include "headrace/io/local_file.h"
#include "headrace/io/read_wait.h"
#include "headrace/io/remote_file.h"
#include "headrace/plan/fetches_ahead.h"

namespace headrace {
namespace {

// A thread tells slow storage of this many files before it waits for the first.
constexpr size_t kFilesAtOnce = 8;
constexpr size_t kTypicalFileBytes = size_t{128} << 10;

void check_size(const Limits& limits, uint64_t size, const std::string& name) {
  try {
    limits.record.check(size, "a file");
  } catch (const DataError& error) {
    throw error.located(name);
  }
}

// Unlike a File it is read once, so it takes no stamp and leaves no descriptor behind.
class WholeFile {
 public:
  // O_NONBLOCK keeps a named pipe from blocking here; it means nothing to a regular file.
  explicit WholeFile(FilePath path)
      : name_(std::move(path.name)), file_(open_descriptor(path.absolute, O_RDONLY | O_NONBLOCK)) {
    struct stat status {};
    if (!file_ || fstat(file_->number(), &status) != 0) throw SystemError(errno, name_);
    if (!S_ISREG(status.st_mode)) throw DataError("this is not a regular file", name_);
    size_ = status.st_size;
  }

  const std::string& name() const { return name_; }
  size_t size() const { return size_; }
  void will_read() const { fetch_into_page_cache(*file_, {0, size_}); }

  std::string_view read(Arena& arena) const {
    char* bytes = arena.allocate(size_);
    for (size_t done = 0; done < size_;) {
      const ssize_t count = ::read(file_->number(), bytes + done, size_ - done);
      if (count == 0) throw DataError("the file was cut short after it was opened", name_);
      if (count < 0 && errno != EINTR) throw SystemError(errno, name_);
      done += std::max<ssize_t>(count, 0);
    }
    return {bytes, size_};
  }

 private:
  std::string name_;
  DescriptorPtr file_;
  size_t size_ = 0;
};

class ImageFolderSource final : public Source, public FetchesAhead {
 public:
  ImageFolderSource(std::shared_ptr<const ImageFolder> folder, std::string name)
      : Source(std::move(name)), folder_(std::move(folder)) {
    const size_t classes = folder_->listing().classes.size();
    meter().detail =
        concat(folder_->size(), " images in ", classes, classes == 1 ? " class" : " classes");
  }

  Block read(PositionSpan positions, Workspace& workspace) const override {
    return {folder_->read(positions, workspace), {}};
  }

  Origin origin(Position position) const override { return folder_->origin(position); }
  bool is_remote() const override { return folder_->is_remote(); }
  void will_read(PositionSpan positions) const override { folder_->will_read(positions); }

 private:
  const std::shared_ptr<const ImageFolder> folder_;
};

}  // namespace

ImageFolder::ImageFolder(FilePath root, ClassListing listing)
    : root_(std::move(root)), listing_(std::move(listing)) {
  std::string_view rest = listing_.files;
  for (const std::string& name : listing_.classes) {
    class_starts_.push_back(std::ssize(name_offsets_));
    const std::string prefix = name + '/';
    while (rest.starts_with(prefix) && rest.back() == '\0') {
      name_offsets_.push_back(listing_.files.size() - rest.size());
      rest.remove_prefix(rest.find('\0') + 1);
    }
  }
  class_starts_.push_back(std::ssize(name_offsets_));
  if (!rest.empty()) fail(ErrorKind::kValue, "the list of files does not follow the classes");
  const std::string& versions = listing_.versions;
  for (size_t at = 0, end = 0; (end = versions.find('\0', at)) != std::string::npos; at = end + 1)
    version_offsets_.push_back(at);
  if (is_remote() && version_offsets_.size() != name_offsets_.size())
    fail(ErrorKind::kValue, "the list of versions does not follow the files");
}

std::string ImageFolder::path_of(Position position, const std::string& root) const {
  return concat(root, "/", &listing_.files[name_offsets_[split_epoch(position, size()).offset]]);
}

Origin ImageFolder::origin(Position position) const {
  return {path_of(position, root_.name), split_epoch(position, size()).offset, true, false};
}

void ImageFolder::read_together(PositionSpan positions, std::string_view* contents,
                                Arena& arena) const {
  const ReadWait wait;
  std::vector<WholeFile> files;
  for (const Position position : positions) {
    files.emplace_back(FilePath(path_of(position, root_.name), path_of(position, root_.absolute)));
    check_size(limits_, files.back().size(), files.back().name());
    if (positions.size() > 1) files.back().will_read();
  }
  for (const WholeFile& file : files) *contents++ = file.read(arena);
}

// The same File for as long as someone holds it, so that its transfer is shared.
FilePtr ImageFolder::remote_file(Position position) const {
  const Position record = split_epoch(position, size()).offset;
  {
    const std::lock_guard lock(leaf_mutex(this));
    if (FilePtr known = fetched_[record].lock()) return known;
  }
  FilePath path(path_of(record, root_.name), path_of(record, root_.absolute));
  const std::string version = &listing_.versions[version_offsets_[record]];
  FilePtr file = version.empty()
                     ? open_remote_file(std::move(path))
                     : open_remote_file(std::move(path), {std::stoull(version),
                                                          version.substr(version.find(' ') + 1)});
  const std::lock_guard lock(leaf_mutex(this));
  if (fetched_.size() >= sweep_at_) {
    std::erase_if(fetched_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * fetched_.size() + 1;
  }
  fetched_[record] = file;
  return file;
}

std::vector<FilePtr> ImageFolder::fetch(PositionSpan positions) const {
  std::vector<FilePtr> files(positions.size());
  const auto open = [&](size_t i) { files[i] = remote_file(positions[i]); };
  if (listing_.versions.front() == '\0') {
    open_each(files.size(), true, open);  // Each one takes a request.
  } else {
    for (size_t i = 0; i < files.size(); ++i) open(i);
  }
  for (const FilePtr& file : files) {
    const Extent whole{0, file->size()};
    file->will_read({&whole, 1});
  }
  return files;
}

void ImageFolder::will_read(PositionSpan positions) const {
  if (!is_remote()) {
    for (const Position position : positions)
      WholeFile(path_of(position, root_.absolute)).will_read();
    return;
  }
  for (FilePtr& file : fetch(positions)) {
    if (Fetches* fetches = Fetches::collecting()) fetches->keep(std::move(file));
  }
}

void ImageFolder::read_remote(PositionSpan positions, std::string_view* contents,
                              Arena& arena) const {
  std::vector<FilePtr> files;
  const Fetches fetches([&] { files = fetch(positions); });
  for (const FilePtr& file : files) {
    check_size(limits_, file->size(), file->name());
    char* bytes = arena.allocate(file->size());
    read_into(*file, {0, file->size()}, bytes);
    *contents++ = {bytes, file->size()};
  }
}

ColumnPtr ImageFolder::read(PositionSpan positions, Workspace& workspace) const {
  const HostReleased released;
  const size_t count = positions.size();
  ArrayBuilder images(DType::kBytes, Form::kScalar, RowShapes(count, {}), workspace);
  std::mutex owners_mutex;
  const size_t shared_bytes = is_remote() ? 0 : count * kTypicalFileBytes;
  const size_t at_once = is_remote() ? count : kFilesAtOnce;
  workspace.parallel_for(count, shared_bytes, [&](size_t begin, size_t end) {
    Arena arena(workspace);
    for (size_t first = begin; first < end; first += at_once) {
      const PositionSpan some = positions.subspan(first, std::min(at_once, end - first));
      auto* contents = images.row_as<std::string_view>(first);
      is_remote() ? read_remote(some, contents, arena) : read_together(some, contents, arena);
      check_stop();
    }
    const std::lock_guard lock(owners_mutex);
    arena.hand_over(images.column().owners);
  });

  ArrayBuilder labels(DType::kInt64, Form::kScalar, RowShapes(count, {}), workspace);
  auto* label = labels.row_as<int64_t>(0);
  for (const Position position : positions) {
    const auto next = std::ranges::upper_bound(class_starts_, split_epoch(position, size()).offset);
    *label++ = next - class_starts_.begin() - 1;
  }

  auto elements = std::make_shared<DictColumn>(count);
  elements->set("image", images.finish());
  elements->set("label", labels.finish());
  return elements;
}

SourcePtr make_image_folder_source(std::shared_ptr<const ImageFolder> folder, std::string name) {
  return std::make_shared<ImageFolderSource>(std::move(folder), std::move(name));
}

}  // namespace headrace
