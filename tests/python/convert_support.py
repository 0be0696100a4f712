"""What the tests of conversion share."""

from array_record.python.array_record_module import ArrayRecordReader


def read(path):
    return ArrayRecordReader(str(path)).read_all()


def identities(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_ctime_ns) for path in folder.iterdir()}
