#include "bindings/handles.h"
#include "headrace/base/checksum.h"
#include "headrace/base/host.h"
#include "headrace/io/storage.h"
#include "headrace/stages/tfrecord_stream.h"

namespace headrace::python {
namespace {

void bind_readers(nb::module_& module) {
  module.def("tfrecord_stream", [](const nb::bytes& name, const nb::bytes& absolute) {
    FilePath path(std::string(text_of(name)), std::string(text_of(absolute)));
    const HostReleased released;
    return handle_of(make_tfrecord_stream(read_in_order(open_file(std::move(path)))));
  });
  module.def("masked_crc32c", [](const nb::bytes& bytes) { return masked_crc32c(text_of(bytes)); });
}

const Area kReadersArea(bind_readers);

}  // namespace
}  // namespace headrace::python
