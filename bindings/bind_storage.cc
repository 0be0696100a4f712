#include <nanobind/stl/tuple.h>
#include <sys/eventfd.h>

#include <cerrno>
#include <deque>

#include "bindings/handles.h"
#include "bindings/library_threads.h"
#include "headrace/base/bytes.h"
#include "headrace/base/fork.h"
#include "headrace/base/host.h"
#include "headrace/io/output_file.h"
#include "headrace/io/transfer.h"

// Lends the engine fsspec. Transfers wait in a queue, which an event loop in Python empties, so no
// thread of the engine's needs the GIL.
namespace headrace::python {
namespace {

// A failure of storage to the engine, which Python sees as the exception that it has described.
struct StoreError final : SystemError, Raised {
  StoreError(int code, std::string path, nb::handle make_exception)
      : SystemError(code, std::move(path)), Raised(make_exception) {}
};

// A transfer as Python holds it.
struct Job {
  Transfer::Request request;
  std::weak_ptr<Transfer> transfer;

  void finish(Transfer::Reply reply) {
    if (const TransferPtr wanted = std::exchange(transfer, {}).lock())
      wanted->finish(std::move(reply));
  }

  void fail(const std::exception_ptr& error) {
    if (const TransferPtr wanted = std::exchange(transfer, {}).lock()) wanted->fail(error);
  }
};

class JobQueue {
 public:
  void add(const TransferPtr& transfer) {
    const std::lock_guard lock(mutex_);
    if (!bell_) {
      const int number = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
      if (number < 0) throw SystemError(errno, transfer->request().path.name);
      bell_.emplace(number);
    }
    if (!is_served_) spawn_native("headrace-store", [this] { start_serving(); });
    is_served_ = true;
    if (waiting_.empty()) eventfd_write(bell_->number(), 1);
    waiting_.push_back(transfer);
  }

  // The bell rings again only once a call has left the queue empty.
  std::vector<Job> take(size_t most) {
    std::vector<Job> jobs;
    const std::lock_guard lock(mutex_);
    for (; !waiting_.empty() && jobs.size() < most; waiting_.pop_front()) {
      if (const TransferPtr transfer = waiting_.front().lock())
        jobs.push_back({transfer->request(), transfer});
    }
    return jobs;
  }

 private:
  void start_serving() {
    if (Py_IsInitialized() == 0) return;
    const PyGILState_STATE state = PyGILState_Ensure();
    try {
      call(imported("headrace._storage.jobs", "serve"), {integer(bell_->number()).ptr()});
    } catch (const std::exception&) {
      std::unique_lock lock(mutex_);
      is_served_ = false;
      lock.unlock();
      for (Job& job : take(SIZE_MAX)) job.fail(std::current_exception());
    }
    PyGILState_Release(state);
  }

  std::mutex mutex_;
  std::deque<std::weak_ptr<Transfer>> waiting_;
  std::optional<Descriptor> bell_;
  bool is_served_ = false;
};

class FsspecClient final : public StoreClient {
 public:
  void start(const TransferPtr& transfer) override { per_process<JobQueue>().add(transfer); }

  void poll() override {
    if (!is_engine_thread() && PyGILState_GetThisThreadState() != nullptr)
      with_gil([] { host().poll(); });
  }
};

void finish_read(Job& job, const std::vector<nb::bytes>& pieces) {
  size_t size = 0;
  for (const nb::bytes& piece : pieces) size += piece.size();
  if (size != job.request.extent.size)
    headrace::fail(ErrorKind::kValue, "the store gave ", size, " bytes for ",
                   job.request.extent.size);
  auto buffer = std::make_shared<Buffer>(size);
  char* target = buffer->data();
  for (const nb::bytes& piece : pieces) target = copy_bytes(target, text_of(piece));
  job.finish({std::move(buffer)});
}

void bind_jobs(nb::module_& module) {
  nb::enum_<Transfer::Kind>(module, "JobKind")
      .value("DESCRIBE", Transfer::Kind::kDescribe)
      .value("READ", Transfer::Kind::kRead)
      .value("UPLOAD", Transfer::Kind::kUpload);
  nb::class_<Job>(module, "StoreJob")
      .def("request",
           [](const Job& self) {
             const auto& [kind, path, extent, version, upload] = self.request;
             return std::tuple(kind, make_bytes(path.absolute), extent.offset, extent.size,
                               version.size, version.tag, upload ? upload->number() : -1);
           })
      .def("is_wanted", [](const Job& self) { return !self.transfer.expired(); })
      .def("finish_read", finish_read)
      .def("finish",
           [](Job& self, uint64_t size, std::string tag) {
             self.finish({nullptr, {size, std::move(tag)}});
           })
      .def("fail", [](Job& self, int code, nb::handle make_exception) {
        const StoreError error(code, self.request.path.name, make_exception);
        self.fail(std::make_exception_ptr(error));
      });
  module.def("take_store_jobs", [](size_t most) { return per_process<JobQueue>().take(most); });
}

nb::object read_at(const Handle<FilePtr>& file, uint64_t offset, uint64_t most) {
  const uint64_t size = file.pointer->size();
  const Extent extent{std::min(offset, size), std::min(most, size - std::min(offset, size))};
  nb::object bytes =
      checked(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(extent.size)));
  const HostReleased released;
  read_into(*file.pointer, extent, PyBytes_AS_STRING(bytes.ptr()));
  return bytes;
}

void bind_storage(nb::module_& module) {
  install_store_client(new FsspecClient);
  bind_jobs(module);
  nb::class_<Handle<FilePtr>>(module, "StoredFile")
      .def("read_at", read_at)
      .def("size", [](const Handle<FilePtr>& self) { return self.pointer->size(); })
      .def("stamp", [](const Handle<FilePtr>& self) {
        const FileStamp& stamp = self.pointer->stamp();
        return concat(stamp.size, "-", stamp.modified, "-", stamp.sample_hash);
      });
  module.def("open_stored_file", [](const nb::bytes& name, const nb::bytes& absolute, bool ahead) {
    FilePath path = path_of(name, absolute);
    const HostReleased released;
    const FilePtr file = open_file(std::move(path));
    return Handle<FilePtr>{ahead ? read_in_order(file) : file};
  });
  module.def("write_stored_file",
             [](const nb::bytes& name, const nb::bytes& absolute, const nb::bytes& content) {
               OutputFile file(path_of(name, absolute));
               const std::string_view bytes = text_of(content);
               const HostReleased released;
               file.write(bytes);
               file.publish();
             });
}

const Area kStorageArea(bind_storage);

}  // namespace
}  // namespace headrace::python
