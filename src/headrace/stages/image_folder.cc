#include "headrace/stages/image_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <mutex>
#include <utility>

#include "headrace/base/host.h"
#include "headrace/io/descriptor.h"

namespace headrace {
namespace {

// A thread tells slow storage of this many files before it waits for the first.
constexpr size_t kFilesAtOnce = 8;
constexpr size_t kTypicalFileBytes = size_t{128} << 10;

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

  size_t size() const { return size_; }
  void will_read() const { posix_fadvise(file_->number(), 0, 0, POSIX_FADV_WILLNEED); }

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

class ImageFolderSource final : public Source {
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
}

std::string ImageFolder::path_of(Position position, const std::string& root) const {
  return concat(root, "/", &listing_.files[name_offsets_[split_epoch(position, size()).offset]]);
}

Origin ImageFolder::origin(Position position) const {
  return {path_of(position, root_.name), split_epoch(position, size()).offset, true, false};
}

void ImageFolder::read_together(PositionSpan positions, std::string_view* contents,
                                Arena& arena) const {
  std::vector<WholeFile> files;
  for (const Position position : positions) {
    files.emplace_back(FilePath(path_of(position, root_.name), path_of(position, root_.absolute)));
    try {
      limits_.record.check(files.back().size(), "a file");
    } catch (const DataError& error) {
      throw error.located(path_of(position, root_.name));
    }
    if (positions.size() > 1) files.back().will_read();
  }
  for (const WholeFile& file : files) *contents++ = file.read(arena);
}

ColumnPtr ImageFolder::read(PositionSpan positions, Workspace& workspace) const {
  const HostReleased released;
  const size_t count = positions.size();
  ArrayBuilder images(DType::kBytes, Form::kScalar, RowShapes(count, {}), workspace);
  std::mutex owners_mutex;
  workspace.parallel_for(count, count * kTypicalFileBytes, [&](size_t begin, size_t end) {
    Arena arena(workspace);
    for (size_t first = begin; first < end; first += kFilesAtOnce) {
      read_together(positions.subspan(first, std::min(kFilesAtOnce, end - first)),
                    images.row_as<std::string_view>(first), arena);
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
