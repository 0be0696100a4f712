"""Which store serves a URL."""

import os
import re
from typing import Any

from headrace._storage.stores import GcsStore, Store
from headrace._storage.urls import is_chain, is_web, packed_options, unpack_options

_AUTHORITY = re.compile(r".*?://[^/]*")
_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs"}
# Version 4 of the signature is not botocore's default for links.
_S3_CONFIG = {"signature_version": "s3v4", "max_pool_connections": 128}

# A parent's stores stay here after a fork: closing them would disturb the parent's connections.
_stores: dict[tuple[int, str, str], Store] = {}


def key_of(url: str) -> tuple[int, str, str]:
    """Equal for the URLs that one store serves."""
    authority = None if is_chain(url) else _AUTHORITY.match(url)
    return os.getpid(), packed_options(url), authority[0] if authority else str(url)


def known_store(url: str) -> Store | None:
    return _stores.get(key_of(url))


def store_of(url: str) -> Store:
    """May block, as a file system looks for its credentials."""
    if store := known_store(url):
        return store
    scheme = url.partition(":")[0]
    try:
        store = _connect(str(url), scheme, unpack_options(packed_options(url)))
    except ImportError as error:
        package = "fsspec[http]" if is_web(url) else _PACKAGES.get(scheme, "fsspec")
        raise ImportError(f"`{scheme}://` needs `pip install {package}`: {error}") from error
    return _stores.setdefault(key_of(url), store)


def _connect(url: str, scheme: str, options: dict[str, Any]) -> Store:
    import fsspec

    options = fsspec.config.conf.get(scheme, {}) | options
    if is_chain(url):
        return Store(*fsspec.url_to_fs(url, **options))
    if is_web(url):
        from headrace._storage import web

        return web.HttpStore(fsspec.filesystem(scheme, **{"get_client": web.new_session} | options))
    if _PACKAGES.get(scheme) == "s3fs":
        options["config_kwargs"] = _S3_CONFIG | (options.get("config_kwargs") or {})
    filesystem, _ = fsspec.url_to_fs(url.partition("::")[0], **options)
    # The user may have registered another class for the scheme.
    package = type(filesystem).__module__.partition(".")[0]
    if package == "s3fs":
        from headrace._storage import web

        return web.S3Store(filesystem)
    return GcsStore(filesystem) if package == "gcsfs" else Store(filesystem)
