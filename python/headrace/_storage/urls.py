"""Names of files: paths, and URLs that carry the options of their store."""

import os
import pickle
import posixpath
import re
from collections.abc import Mapping
from typing import Any

Path = str | bytes | os.PathLike[Any]
StorageOptions = Mapping[str, Any] | None

_SCHEME = re.compile(r"[A-Za-z0-9+_:-]{2,}://")
_LOCAL_SCHEME = re.compile(r"(file|local)://")
_ENDS_OF_CHAINS = ("http://", "https://", "s3://", "s3a://", "gs://", "gcs://")
_PASSWORD = re.compile(r"(://[^/:@?]*:)[^/?]*(?=@)")
_SIGNATURE = re.compile(r"([?&][\w-]*(?:sig|signature|token|api_?key|credential)=)[^&]*", re.I)


class Url(str):
    """Equal to its text, which is all that messages and checkpoints show."""

    options = ""  # Pickled, in hexadecimal.


def is_url(path: str) -> bool:
    return _SCHEME.match(path) is not None


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def is_chain(url: str) -> bool:
    """As `zip://a.txt::s3://bucket/all.zip` is. An object's own name may hold `::` too."""
    return "::" in url and not url.startswith(_ENDS_OF_CHAINS)


def is_path(entry: object) -> bool:
    return isinstance(entry, str | bytes | os.PathLike) or _is_universal_path(entry)


def _is_universal_path(entry: object) -> bool:
    return hasattr(entry, "storage_options") and hasattr(entry, "protocol")


def as_path(path: Path, storage_options: StorageOptions = None) -> str:
    """The text of whatever names a file. A URL keeps its options, and gains `storage_options`."""
    options = dict(storage_options or {})
    if _is_universal_path(path):
        text, options = str(path), {**getattr(path, "storage_options", {}), **options}
    else:
        text = os.fsdecode(path)
        # An epath of `gs://` can give `/gs/` as its path on the file system.
        if isinstance(path, os.PathLike) and is_url(str(path)):
            text = str(path)
    if local := _LOCAL_SCHEME.match(text):
        return text[local.end() :]
    if not options or not is_url(text):
        return text
    import cloudpickle

    url = Url(text)
    url.options = cloudpickle.dumps(unpack_options(packed_options(text)) | options).hex()
    return url


def packed_options(path: str) -> str:
    return path.options if isinstance(path, Url) else ""


def unpack_options(packed: str) -> dict[str, Any]:
    return dict(pickle.loads(bytes.fromhex(packed))) if packed else {}


def like(path: str, text: str) -> str:
    """`text`, with the options of `path`."""
    if not isinstance(path, Url):
        return text
    url = Url(text)
    url.options = path.options
    return url


def join(folder: str, *names: str) -> str:
    return like(folder, posixpath.join(folder, *names))


def parent(path: str) -> str:
    return like(path, posixpath.dirname(path))


def without_secrets(url: str) -> str:
    return _SIGNATURE.sub(r"\1***", _PASSWORD.sub(r"\1***", str(url)))


def name_and_location(path: str) -> tuple[bytes, bytes]:
    """The name for messages, and one that holds in any working directory or process."""
    if is_url(path):
        path, location = without_secrets(path), f"{packed_options(path)}\0{path}"
    else:
        # abspath() would drop a `..` that follows a symbolic link.
        location = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    return os.fsencode(path), os.fsencode(location)


def url_at(location: bytes) -> Url:
    """The reverse of `name_and_location`."""
    options, _, text = os.fsdecode(location).rpartition("\0")
    url = Url(text)
    url.options = options
    return url
