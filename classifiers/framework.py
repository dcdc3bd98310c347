"""TensorFlow is an extra, so its absence is the user's to mend."""

from importlib.util import find_spec

from evidencekit.errors import InputError


def require_tensorflow() -> None:
    if not all(map(find_spec, ("tensorflow", "keras", "imblearn", "pywt", "skimage"))):
        raise InputError(
            "This needs TensorFlow and its companions; in evidencekit's folder, run `pip install '.[classifiers]'`."
        )
