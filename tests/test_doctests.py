"""The examples in docstrings."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
MODULES = sorted(
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removeprefix("evidencekit.")
    for package in ("classifiers", "evidencekit", "explainers", "qa_builders")
    for path in (ROOT / package).rglob("*.py")
    if re.search(r"^ *>>> ", path.read_text(encoding="utf-8"), re.MULTILINE)
)


def test_each_package_has_examples():
    assert {"classifiers", "tables", "explainers", "qa_builders"} <= {name.partition(".")[0] for name in MODULES}


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples_hold(name):
    failed, attempted = doctest.testmod(importlib.import_module(f"evidencekit.{name}"))
    assert attempted and not failed
