"""What the tests of object storage share."""

import random

import pytest

import headrace
from headrace import records

on_http = pytest.mark.parametrize("store", ["http"], indirect=True)
on_s3 = pytest.mark.parametrize("store", ["s3"], indirect=True)
on_http_and_s3 = pytest.mark.parametrize("store", ["http", "s3"], indirect=True)


def some_records(count, size=300, seed=0):
    return [random.Random(f"{seed} {i}").randbytes(size) for i in range(count)]


def write(url, contents, writer=records.ArrayRecordWriter, *options):
    with writer(url, *options) as file:
        for record in contents:
            file.write(record)
    return url


def shuffled(source):
    return headrace.MapDataset.source(source).shuffle(3)


def is_read(request):
    return request.headers.get("Range", "bytes=0-0") != "bytes=0-0"
