#include "bindings/handles.h"
#include "bindings/objects.h"
#include "headrace/base/host.h"
#include "headrace/plan/node.h"
#include "headrace/stages/image_folder.h"

namespace headrace::python {
namespace {

using Folder = Handle<std::shared_ptr<const ImageFolder>>;

std::string string_of(const nb::bytes& bytes) { return std::string(text_of(bytes)); }

Folder list_folder(const nb::bytes& name, const nb::bytes& absolute,
                   const std::vector<std::string>& extensions) {
  const FilePath root(string_of(name), string_of(absolute));
  return {std::make_shared<ImageFolder>(root, list_class_folders(root, extensions))};
}

Folder restore_folder(const nb::bytes& name, const nb::bytes& absolute,
                      const std::vector<nb::bytes>& classes, const nb::bytes& files,
                      const nb::bytes& versions) {
  ClassListing listing{{}, string_of(files), string_of(versions)};
  for (const nb::bytes& each : classes) listing.classes.push_back(string_of(each));
  return {std::make_shared<ImageFolder>(FilePath(string_of(name), string_of(absolute)),
                                        std::move(listing))};
}

nb::list read_images(const Folder& folder, const Positions& positions) {
  constexpr size_t kPortion = 64;
  const StopScope shield(nullptr);
  nb::list elements;
  for (PositionSpan rest = positions; !rest.empty(); check_interrupt()) {
    Workspace workspace;
    const ColumnPtr portion =
        folder.pointer->read(rest.first(std::min(kPortion, rest.size())), workspace);
    for (size_t row = 0; row < portion->rows; ++row) elements.append(export_row(*portion, row));
    rest = rest.subspan(portion->rows);
  }
  return elements;
}

nb::list class_names(const Folder& folder) {
  nb::list names;
  for (const std::string& name : folder.pointer->listing().classes) names.append(make_bytes(name));
  return names;
}

void bind_image_folder(nb::module_& module) {
  nb::class_<Folder>(module, "ImageFolder")
      .def("__len__", [](const Folder& self) { return self.pointer->size(); })
      .def("read", read_images)
      .def("classes", class_names)
      .def("class_starts", [](const Folder& self) { return self.pointer->class_starts(); })
      .def("versions",
           [](const Folder& self) { return make_bytes(self.pointer->listing().versions); })
      .def("files", [](const Folder& self) { return make_bytes(self.pointer->listing().files); });
  module.def("list_image_folder", list_folder);
  module.def("restore_image_folder", restore_folder);
  // An overload, so that a folder is lowered as files of records are.
  module.def("record_source", [](const Folder& folder, std::string name) {
    return handle_of(source_node(make_image_folder_source(folder.pointer, std::move(name))));
  });
}

const Area kImageFolderArea(bind_image_folder);

}  // namespace
}  // namespace headrace::python
