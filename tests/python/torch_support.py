"""What the tests of the PyTorch loader share."""

import json
import random

import torch
from torch.utils import data


def assert_equal(actual, expected):
    assert type(actual) is type(expected), (actual, expected)
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
    elif isinstance(expected, dict):
        assert_equal(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), (actual, expected)
        for one, other in zip(actual, expected, strict=True):
            assert_equal(one, other)
    else:
        assert actual == expected


def seeded(seed=5):
    return torch.Generator().manual_seed(seed)


def epochs(loader, count=2):
    return [list(loader) for _ in range(count)]


def through_json(state):
    return json.loads(json.dumps(state))


def counting(count):
    """Classes are local, so that they reach the workers by value."""

    class Counting(data.IterableDataset):
        def __iter__(self):
            worker = data.get_worker_info()
            numbers = list(
                range(count)[worker.id :: worker.num_workers] if worker else range(count)
            )
            random.shuffle(numbers)
            return iter(numbers)

        def __len__(self):
            return count

    return Counting()
