"""What the tests of conversion share."""

from array_record.python.array_record_module import ArrayRecordReader

from headrace import records

SHARDS = [[b"%d-%d" % (shard, at) for at in range(size)] for shard, size in enumerate((5, 0, 3))]


def read(path):
    return ArrayRecordReader(str(path)).read_all()


def identities(folder):
    return {path.name: (path.stat().st_ino, path.stat().st_ctime_ns) for path in folder.iterdir()}


def write_tfrecord(path, items, compression=None):
    with records.TFRecordWriter(path, compression) as writer:
        for item in items:
            writer.write(item)
    return str(path)


def write_shards(folder, shards):
    folder.mkdir(exist_ok=True)
    names = (f"x.tfrecord-{at:05d}-of-{len(shards):05d}" for at in range(len(shards)))
    return [write_tfrecord(folder / name, items) for name, items in zip(names, shards, strict=True)]
