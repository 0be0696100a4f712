#include <future>

#include "bindings/handles.h"
#include "bindings/numpy.h"
#include "bindings/objects.h"
#include "headrace/base/host.h"
#include "headrace/ops/image/decode.h"

// Lends the engine Pillow, for the formats that it does not decode itself.
namespace headrace::python {
namespace {

struct Request {
  std::string file;
  image::DecodeOptions options;
  bool wants_pixels = false;

  std::mutex mutex;
  std::condition_variable changed;
  bool is_done = false;
  std::packaged_task<image::ForeignImage(const Request&)> task;
};

image::ForeignImage ask_pillow(const Request& request) {
  const nb::object answer =
      call(imported("headrace.ops._pillow", "decode"),
           {make_bytes(request.file).ptr(), make_message(mode_name(request.options.mode)).ptr(),
            request.options.applies_exif ? Py_True : Py_False,
            request.wants_pixels ? Py_True : Py_False});
  if (PyUnicode_Check(answer.ptr())) fail_data(text_of(answer));
  const Objects parts = items_of(answer);
  return {{as_integer(parts[0]), as_integer(parts[1])}, std::string(text_of(parts[2]))};
}

// The pool's threads never call Python, so each request has a thread of its own. The caller may
// stop waiting for it.
image::ForeignImage decode_with_pillow(std::string_view file, const image::DecodeOptions& options,
                                       bool wants_pixels) {
  const auto request = std::make_shared<Request>();
  request->file = file;
  request->options = options;
  request->wants_pixels = wants_pixels;
  request->task = decltype(request->task)(ask_pillow);
  std::future<image::ForeignImage> image = request->task.get_future();
  spawn_native("headrace-pillow", [request] {
    if (Py_IsInitialized() == 0) return;
    const PyGILState_STATE state = PyGILState_Ensure();
    request->task(*request);
    PyGILState_Release(state);
    const std::lock_guard lock(request->mutex);
    request->is_done = true;
    request->changed.notify_one();
  });
  std::unique_lock lock(request->mutex);
  wait_interruptibly(lock, request->changed, [&] { return request->is_done; });
  return image.get();
}

const Area kPillowArea([](nb::module_& /*module*/) {
  image::install_foreign_decoder(decode_with_pillow);
});

}  // namespace
}  // namespace headrace::python
