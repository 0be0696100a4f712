"""What identifies a pipeline, in words that hold in any process, on any machine, in any release."""

import dataclasses
from typing import Any

from headrace._fingerprint import files, stages
from headrace._fingerprint.values import digest_of

# Users keep fingerprints, and snapshots keep descriptions: no spelling may change within a version.
VERSION = 1


@dataclasses.dataclass(frozen=True)
class Description:
    """A pipeline, without the stages that only decide where and how soon its elements are made.

    Attributes:
        stages: From the sources on, with their arguments and seeds.
        python_stages: Those that run the user's code, which is known by its name alone.
        plan: A digest of `stages`.
        files: A digest of the sources that is quick to take: the files' sizes and times of change.
    """

    stages: tuple[str, ...]
    python_stages: tuple[str, ...]
    plan: str
    files: str


def describe(dataset: Any) -> Description:
    listing = stages.Listing(dataset)
    return Description(
        tuple(listing.lines),
        tuple(listing.python_stages),
        digest_of(listing.lines),
        digest_of(list(map(files.stamp_of, listing.sources))),
    )


def fingerprint(dataset: Any) -> str:
    listing = stages.Listing(dataset)
    if listing.python_stages:
        raise ValueError(
            "A fingerprint cannot tell what Python code does, and this pipeline has "
            f"{', '.join(listing.python_stages)}. Take it from the dataset before that stage."
        )
    if listing.is_relaxed:
        raise ValueError(
            "With `relaxed=True` the stream depends on timing, and has no fingerprint."
        )
    contents = map(files.content_of, listing.sources)
    return f"{VERSION}-{digest_of([listing.lines, *contents])}"
