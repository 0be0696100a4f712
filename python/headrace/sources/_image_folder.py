"""The source over a folder of images."""

import functools
import hashlib
import itertools
import os
from collections.abc import Sequence
from typing import Any

from headrace import _native
from headrace._storage.urls import StorageOptions, as_path, is_url, like, name_and_location
from headrace.sources._records import RecordDataSource

_EXTENSIONS = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
_LITTER = frozenset(("__MACOSX", "@eaDir", "lost+found"))


def _list_remote(root: str, endings: list[str]) -> tuple[list[bytes], bytes, bytes]:
    """The classes, files and versions, in the order and form of a local listing."""
    from headrace._storage import folders

    classes, images = set(), []
    for name, version in folders.files_under(root).items():
        parts = name.split("/")
        if len(parts) == 1 or parts[0].startswith(".") or parts[0] in _LITTER:
            continue
        classes.add(parts[0])
        is_hidden = any(part.startswith(".") or part in _LITTER for part in parts)
        if name.lower().endswith(tuple(endings)) and not is_hidden:
            images.append((parts[0], name.rpartition("/")[0], name, version))
    images.sort()
    return (
        list(map(os.fsencode, sorted(classes))),
        os.fsencode("".join(f"{name}\0" for _, _, name, _ in images)),
        "".join(f"{version}\0" for *_, version in images).encode(),
    )


class ImageFolderDataSource(RecordDataSource[dict[str, Any]]):
    """The files under `root/CLASS/`, each as `{"image": bytes, "label": int64}`.

    Classes and files come in torchvision's order. Nested folders and symbolic links are followed;
    hidden files and folders are left out. The folder is listed once, and a pickle keeps that list.

    Args:
        root: A folder with one subfolder for each class.
        extensions: The endings of the files to take, in any case.
        allow_empty: Whether a class may have no images. It keeps its label.
        storage_options: For the fsspec file system, if `root` is a URL.

    Attributes:
        classes: The subfolders' names, by label.
    """

    _records: Any

    def __init__(
        self,
        root: str | bytes | os.PathLike[Any],
        *,
        extensions: str | Sequence[str] = _EXTENSIONS,
        allow_empty: bool = False,
        storage_options: StorageOptions = None,
    ) -> None:
        name = as_path(root, storage_options)
        if not name:
            raise FileNotFoundError("The name of the image folder is empty")
        self._root = like(name, os.path.expanduser(name).rstrip("/") or "/")
        self._located = name_and_location(self._root)
        endings = [extensions] if isinstance(extensions, str) else list(extensions)
        lower = list(map(str.lower, endings))
        if is_url(self._root):
            classes, files, versions = _list_remote(self._root, lower)
            self._records = _native.restore_image_folder(*self._located, classes, files, versions)
        else:
            self._records = _native.list_image_folder(*self._located, lower)
        self.classes: list[str] = list(map(os.fsdecode, self._records.classes()))

        if not self.classes:
            raise FileNotFoundError(
                f"{self._root!r} has no subfolders, and each class needs one: ROOT/CLASS/IMAGE"
            )
        spans = zip(self.classes, itertools.pairwise(self._records.class_starts()), strict=True)
        empty = [repr(name) for name, (begin, end) in spans if begin == end]
        if len(empty) == len(self.classes):
            raise FileNotFoundError(
                f"No file in the subfolders of {self._root!r} ends in {', '.join(endings)}"
            )
        if empty and not allow_empty:
            more = f" and {len(empty) - 5} more" if len(empty) > 5 else ""
            raise FileNotFoundError(
                f"In {self._root!r} there is no image of the class {', '.join(empty[:5])}{more}. "
                "With `allow_empty=True` such a class keeps its label."
            )

    @functools.cached_property
    def paths(self) -> list[str]:
        """Each element's file."""
        names = os.fsdecode(self._records.files()).split("\0")[:-1]
        return [f"{self._root}/{name}" for name in names]

    def __exit__(self, *exception: object) -> None:
        """No file stays open."""

    def __repr__(self) -> str:
        # Checkpoints hold this text, so it changes with the files and with their labels.
        digest = hashlib.sha1(self._records.files(), usedforsecurity=False)
        digest.update(b"/".join(self._records.classes()))
        return f"ImageFolderDataSource({self._root!r}, hash_of_paths={digest.hexdigest()})"

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name != "paths"}
        folder = self._records
        return state | {"_records": (folder.classes(), folder.files(), folder.versions())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._records = _native.restore_image_folder(*self._located, *state["_records"])
