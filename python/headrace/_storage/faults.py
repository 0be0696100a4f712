"""What the failures of a store mean, and how long to keep trying."""

import errno
import functools
import math
import os
import random
import re
import time
from collections.abc import Callable, Iterator

from headrace._errors import file_error
from headrace._storage.urls import without_secrets

_PATIENCE_VARIABLE = "HEADRACE_REMOTE_PATIENCE"
_PATIENCE_SECONDS = 30.0
_FIRST_PAUSE_SECONDS = 0.1
_PAUSES_PER_PATIENCE = 8

_BY_STATUS = {
    400: errno.EINVAL,
    401: errno.EACCES,
    403: errno.EACCES,
    404: errno.ENOENT,
    405: errno.EROFS,
    410: errno.ENOENT,
    501: errno.ENOTSUP,
}
_BUSY_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_BY_TYPE = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotImplementedError: errno.ENOTSUP,
    TimeoutError: errno.ETIMEDOUT,
    ConnectionError: errno.ECONNRESET,
}
# By name, since their packages may be missing: aiohttp's, botocore's and requests'.
_BROKEN_CONNECTIONS = {
    "ClientConnectionError",
    "ClientPayloadError",
    "ConnectionError",
    "HTTPClientError",
    "IncompleteReadError",
}
_PASSING = {
    errno.EAGAIN,
    errno.EBUSY,
    errno.ECONNREFUSED,
    errno.ECONNRESET,
    errno.EHOSTUNREACH,
    errno.ENETUNREACH,
    errno.EPIPE,
    errno.EREMOTEIO,
    errno.ETIMEDOUT,
}
_QUERY = re.compile(r"(://[^\s?]*)\?\S+")

_random = random.SystemRandom()  # The user's own sequence must not depend on retries.
_given_up: dict[str, float] = {}  # Until when a URL gets no second chance.


class Refusal(Exception):
    """An answer of HTTP that is not the one asked for."""

    def __init__(self, status: int, reason: str | None, retry_after: str = "") -> None:
        super().__init__(f"{status} {reason or ''}".strip())
        self.status = status
        self.seconds = float(retry_after) if retry_after.isdecimal() else 0.0


def replaced() -> OSError:
    return OSError(errno.ESTALE, "The object was changed or replaced after it was opened")


def short_read(count: int, wanted: int) -> OSError:
    return OSError(errno.EREMOTEIO, f"The store gave {count} bytes of {wanted}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status_of(error: BaseException) -> object:
    """As botocore, gcsfs and aiohttp keep it."""
    if isinstance(response := getattr(error, "response", None), dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(error, "code" if type(error).__name__ == "HttpError" else "status", None)


def code_of(error: BaseException) -> int:
    """The errno that says most."""
    for status in map(_status_of, _causes(error)):
        if status in _BUSY_STATUSES:
            return errno.EBUSY
        if isinstance(status, int) and status in _BY_STATUS:
            return _BY_STATUS[status]
    for cause in _causes(error):
        names = {kind.__name__ for kind in type(cause).__mro__}
        if "SSLCertVerificationError" in names:
            return errno.EPROTO
        code: int = getattr(cause, "errno", None) or 0
        if code in _PASSING:
            return code
        for kind, meaning in _BY_TYPE.items():
            if isinstance(cause, kind):
                return meaning
        if names & _BROKEN_CONNECTIONS:
            return errno.ECONNRESET
        if code in errno.errorcode:
            return code
    return errno.EIO


def final_error(error: Exception, url: str) -> Callable[[], Exception]:
    """Makes what the user sees, anew for each element that fails."""
    url = without_secrets(url)
    if isinstance(error, ImportError):
        return functools.partial(ImportError, f"{url}: {error}")
    code = code_of(error)
    text = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}"
    if isinstance(error, Refusal):
        text = f"The store answered {error}"
    if code in _PASSING:
        text += f"; retries did not help (see {_PATIENCE_VARIABLE})"
    cause = without_secrets(_QUERY.sub(r"\1", text))  # It may name a link that we have signed.
    return functools.partial(file_error, code, url, None if code == errno.ENOENT else cause)


class Backoff:
    """The pauses between the attempts at one request."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._start = time.monotonic()
        self._failures = 0

    def pause_after(self, error: Exception) -> float | None:
        """In seconds; None to give up."""
        if code_of(error) not in _PASSING:
            return None
        now, patience = time.monotonic(), _patience()
        left = self._start + patience - now
        self._failures += 1
        # Each record of a failed block is asked for again, and must not wait as long once more.
        if self._start < _given_up.get(self._url, 0):
            return None
        if left <= 0 and self._failures > 1:
            _given_up[self._url] = now + patience
            return None
        longest = _FIRST_PAUSE_SECONDS * 2.0 ** min(self._failures - 1, 30)
        pause = _random.uniform(0.5, 1) * min(longest, patience / _PAUSES_PER_PATIENCE)
        asked = error.seconds if isinstance(error, Refusal) else 0
        return max(pause, min(asked, left))

    def succeeded(self) -> None:
        _given_up.pop(self._url, None)


def _patience() -> float:
    text = os.environ.get(_PATIENCE_VARIABLE) or str(_PATIENCE_SECONDS)
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise ValueError(f"{_PATIENCE_VARIABLE} must be a number of seconds, not {text!r}")
    return seconds
