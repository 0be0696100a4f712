"""What the parties tell each other, beyond the messages of any worker process."""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from headrace.service._link import Link


@dataclasses.dataclass(frozen=True)
class Terms:
    """The dispatcher's settings, which all parties follow."""

    lost_after: float = 10.0
    max_message: int = 2 << 30

    @property
    def beat(self) -> float:
        """The seconds between signs of life."""
        return min(1.0, self.lost_after / 8)

    def apply_to(self, link: Link) -> None:
        link.set_patience(self.lost_after)
        link.most_bytes = self.max_message


class Ended(NamedTuple):
    """The process behind this connection is gone."""

    how: str
    by_itself: bool  # So its tasks may have killed it.


class Leaving(NamedTuple):
    """The worker drains. It answers the tasks that it has."""


class Waiting(NamedTuple):
    """No reply can come for now, or with None, it can again."""

    why: str | None
