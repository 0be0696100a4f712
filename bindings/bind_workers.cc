#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "bindings/handles.h"
#include "bindings/numpy.h"
#include "headrace/base/bytes.h"
#include "headrace/base/host.h"
#include "headrace/engine/budget.h"
#include "headrace/plan/node.h"

namespace headrace::python {
namespace {

struct Mapping {
  ~Mapping() {
    if (data != MAP_FAILED) munmap(data, size);
  }

  void* data = MAP_FAILED;
  size_t size = 0;
};

// Python's own mmap would keep a descriptor open for as long as the memory is in use.
nb::object map_shared(int descriptor, size_t size) {
  auto mapping = std::make_unique<Mapping>();
  mapping->size = size;
  mapping->data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (mapping->data == MAP_FAILED) checked(PyErr_SetFromErrno(PyExc_OSError));
  auto length = static_cast<npy_intp>(size);
  nb::object array = checked(PyArray_SimpleNewFromData(1, &length, NPY_UINT8, mapping->data));
  nb::capsule owner(mapping.release(),
                    [](void* held) noexcept { delete static_cast<Mapping*>(held); });
  checked(PyArray_SetBaseObject(as_array(array), owner.release().ptr()));
  return array;
}

nb::object aligned_bytes(size_t size) {
  const auto buffer = std::make_shared<Buffer>(std::max<size_t>(size, 1));
  const auto length = static_cast<int64_t>(size);
  return lend_array(DType::kUInt8, {&length, 1}, buffer->data(), buffer);
}

nb::object aligned_copy(nb::handle view) {
  if (!PyMemoryView_Check(view.ptr())) fail(ErrorKind::kType, "expected a memoryview");
  const Py_buffer& source = *PyMemoryView_GET_BUFFER(view.ptr());
  if (PyBuffer_IsContiguous(&source, 'C') == 0) fail(ErrorKind::kValue, "expected no strides");
  const auto size = static_cast<size_t>(source.len);
  nb::object copy = aligned_bytes(size);
  copy_bytes(PyArray_BYTES(as_array(copy)), {static_cast<const char*>(source.buf), size});
  return copy;
}

// Needs no GIL, so it works while a function is stuck. PR_SET_PDEATHSIG would fire as soon as the
// parent's starting thread ends.
void die_with_parent(int socket) {
  spawn_native("headrace-watch", [socket, parent = getppid()] {
    constexpr int kPollMilliseconds = 200;
    constexpr std::chrono::milliseconds kTimeToTidyUp{500};
    pollfd hang_up{socket, POLLRDHUP, 0};
    while (getppid() == parent && poll(&hang_up, 1, kPollMilliseconds) <= 0) {
    }
    std::this_thread::sleep_for(kTimeToTidyUp);
    kill(getpid(), SIGKILL);
  });
}

// Stands in for skip_errors in a worker, since only the client sees a whole window of positions.
class RemarkOnFailures final : public IndexStage {
 public:
  explicit RemarkOnFailures(std::string remark)
      : IndexStage("skip_errors"), remark_(std::move(remark)) {}

  Routes route(PositionSpan positions) const override {
    return {{{0, {positions.begin(), positions.end()}}}, {}};
  }

  Block assemble(std::vector<Block> blocks, const Routes& /*routes*/,
                 Workspace& /*workspace*/) const override {
    for (const Gap& gap : blocks[0].gaps) {
      if (gap.failure && gap.failure->remark.empty()) gap.failure->remark = remark_;
    }
    return std::move(blocks[0]);
  }

 private:
  const std::string remark_;
};

void bind_workers(nb::module_& module) {
  // Some builds of Python, such as conda-forge's, lack os.memfd_create.
  module.def("anonymous_file", [] {
    const int descriptor = memfd_create("headrace", MFD_CLOEXEC);
    if (descriptor < 0) throw SystemError(errno, "shared memory");
    return descriptor;
  });
  module.def("map_shared", map_shared);
  module.def("aligned_bytes", aligned_bytes);
  module.def("aligned_copy", aligned_copy);
  module.def("die_with_parent", die_with_parent);
  module.def("limits_of", [](const Resources& resources) {
    return nb::make_tuple(resources.threads->limit, resources.memory->limit());
  });
  module.def("remark_on_failures", [](const Handle<NodePtr>& plan, std::string remark) {
    return handle_of(
        index_node(std::make_shared<RemarkOnFailures>(std::move(remark)), {plan.pointer}));
  });
}

const Area kWorkersArea(bind_workers);

}  // namespace
}  // namespace headrace::python
