"""The examples in docstrings."""

import doctest
import importlib

import pytest

MODULES = [
    "early_warning",
    "explainers.faithfulness",
    "explainers.incidents",
    "explainers.rules",
    "explainers.words",
    "llm.served",
    "metrics",
    "prompt",
    "readers.numbers",
    "readers.phasor_names",
    "readers.text",
    "readers.times",
    "saving",
    "tables.derive",
    "tables.items",
    "tables.roles",
    "tables.selection",
]


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples_hold(name):
    failed, attempted = doctest.testmod(importlib.import_module(f"evidencekit.{name}"))
    assert attempted and not failed
