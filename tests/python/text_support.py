"""What the tests of the text sources share."""

import pytest

import headrace


def saver(tmp_path_factory):
    """A function that writes text or bytes to a new file."""

    def write(content):
        path = tmp_path_factory.mktemp("text") / "file"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def read_all(source):
    return source.__getitems__(range(len(source)))


def refusal(action, *arguments):
    with pytest.raises(headrace.DataError) as caught:
        action(*arguments)
    return caught.value
