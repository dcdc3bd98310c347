"""TensorFlow is an extra, so its absence is the user's to mend."""

from importlib.util import find_spec

from evidencekit.errors import InputError


def require_tensorflow() -> None:
    if not (find_spec("tensorflow") and find_spec("keras")):
        raise InputError("This needs TensorFlow; in evidencekit's folder, run `pip install '.[classifiers]'`.")
