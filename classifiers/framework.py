"""TensorFlow is an extra, so its absence is the user's to mend."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from evidencekit.errors import InputError


def require_tensorflow() -> None:
    if not all(map(find_spec, ("tensorflow", "keras", "imblearn", "pywt", "skimage"))):
        raise InputError(
            "This needs TensorFlow and its companions; in evidencekit's folder, run `pip install '.[classifiers]'`."
        )


def load_tensorflow(onednn: bool = True) -> None:
    """oneDNN's kernels, off by default on some CPUs, are faster on convolutions and slower on dense layers."""
    require_tensorflow()
    if "tensorflow" in sys.modules:
        return
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", str(int(onednn)))
    # They come with a banner that no log level silences.
    with os.fdopen(os.dup(2), "wb") as stderr, Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            import_module("tensorflow")
        finally:
            os.dup2(stderr.fileno(), 2)
