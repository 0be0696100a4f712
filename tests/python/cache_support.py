"""What the tests of caches share."""

import numpy as np


def element(x):
    return {"x": np.full(8, x), "label": x}


def run(ds):
    iterator = iter(ds)
    for _ in iterator:
        pass
    return iterator


def counts_of(iterator):
    (stage,) = [stage for stage in iterator.stats().stages if stage.name == "cache"]
    return {quantity: amounts[""] for quantity, amounts in stage.counts.items()}
