"""Runs operators in every place that they can stand."""

import copy
import functools
import pickle

import grain

import headrace
from support import assert_same, block_size


def _identity(element):
    return element


def _mapped(dataset, operators):
    return functools.reduce(lambda parent, operator: parent.map(operator), operators, dataset)


def call(operators, element):
    return functools.reduce(lambda value, operator: operator(value), operators, element)


def assert_gives_everywhere(operators, elements, expected):
    untouched = copy.deepcopy(elements)
    source = headrace.MapDataset.source(elements)
    assert_same([call(operators, element) for element in elements], expected)
    assert_same([call(pickle.loads(pickle.dumps(operators)), e) for e in elements], expected)
    assert_same([_mapped(source, operators)[i] for i in range(len(elements))], expected)
    for slots, parent in [(0, source), (2, source.map(_identity)), (3, source.to_iter_dataset())]:
        with block_size(slots):
            assert_same(list(_mapped(parent, operators)), expected)
    assert_same(list(_mapped(source, operators).map(_identity)), expected)
    in_grain = _mapped(grain.MapDataset.source(elements), operators)
    assert_same([in_grain[i] for i in range(len(elements))], expected)
    assert_same(elements, untouched)
