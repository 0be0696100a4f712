"""A worker process, as its parent sees it."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
import weakref
from collections.abc import Mapping

from headrace._workers._channel import Channel, socket_pair
from headrace._workers._heritage import Heritage

_ENTRY = (
    "import os, sys; sys.path[:] = os.environ.pop('HEADRACE_WORKER_PATH').split('\\n'); "
    "from headrace._workers._main import main; main()"
)

_NO_ACCELERATOR = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}

# The values that glibc may reach on its own. Below them it returns the pages of each batch's
# elements to the kernel, and faults them in again for the next.
_KEEP_FREED_PAGES = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}

_children: weakref.WeakSet[subprocess.Popen[bytes]] = weakref.WeakSet()


def _disown_children() -> None:
    for process in _children:
        process.returncode = 0


os.register_at_fork(after_in_child=_disown_children)


class WorkerProcess(Channel):
    """A `Connection`. Make it on a thread that is not the user's: it blocks SIGINT there."""

    def __init__(self, heritage: Heritage, variables: Mapping[str, str]) -> None:
        self._stopped_since: float | None = None
        ours, theirs = socket_pair()
        super().__init__(ours, reuses_memory=False)
        # The child inherits the mask, and so is safe from Ctrl-C while Python starts.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
        path = {"HEADRACE_WORKER_PATH": "\n".join(heritage.path)}
        with theirs:
            try:
                self._process = subprocess.Popen(
                    [sys.executable, *flags, "-c", _ENTRY, str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno(), *heritage.descriptors],
                    env={**_KEEP_FREED_PAGES, **variables, **_NO_ACCELERATOR, **path},
                )
            except BaseException:
                self.close()
                raise
        _children.add(self._process)
        self.send(heritage)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def stopped_seconds(self) -> float:
        """For how long every call has found it stopped by a signal; 0 only if it is not."""
        try:
            stopped = os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            stopped = None
        if stopped is None:
            self._stopped_since = None
            return 0
        self._stopped_since = self._stopped_since or time.monotonic() - 1e-6
        return time.monotonic() - self._stopped_since

    def finish(self, patience: float) -> str:
        self.hang_up()
        self.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self._process.kill()
        status = self._process.wait()
        if status >= 0:
            return f"exited with status {status}"
        hint = ", as when memory runs out" if status == -signal.SIGKILL else ""
        return f"was ended by signal {-status} ({signal.strsignal(-status)}){hint}"
