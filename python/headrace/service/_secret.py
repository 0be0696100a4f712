"""The secret that every party to the service holds."""

from __future__ import annotations

import contextlib
import os
import pathlib
import secrets
import tempfile

VARIABLE = "HEADRACE_TOKEN"


class Refused(PermissionError):
    """Trying again will not help."""


class Secret:
    """That of the environment as it is now. A file is read when the secret is first needed."""

    def __init__(self) -> None:
        self._text = os.environ.get(VARIABLE, "").strip()
        folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        self._file = pathlib.Path(folder, "headrace", "token").absolute()

    def make_unless_there(self) -> None:
        if not self._text and not self._file.exists():
            self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self._file.parent) as draft:
                print(secrets.token_urlsafe(32), file=draft, flush=True)
                with contextlib.suppress(FileExistsError):  # Another dispatcher was quicker.
                    os.link(draft.name, self._file)
        self.text()

    def text(self) -> str:
        self._text = self._text or self._read_file()
        return self._text

    def _read_file(self) -> str:
        try:
            with self._file.open(encoding="utf-8-sig", errors="surrogateescape") as file:
                status, text = os.fstat(file.fileno()), file.read().strip()
        except FileNotFoundError:
            text = ""
        else:
            if status.st_mode & 0o077 or status.st_uid != os.geteuid():
                raise Refused(f"The secret in {self._file} must be yours alone: `chmod 600` it.")
        if not text:
            raise Refused(
                f"The service needs its secret. Set {VARIABLE}, or copy the dispatcher's file to "
                f"{self._file}."
            )
        return text
