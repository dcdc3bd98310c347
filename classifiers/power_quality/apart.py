"""The ensemble in a process of its own. TensorFlow can crash a CUDA build of PyTorch that is loaded after it."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from evidencekit.errors import InputError

from .ensemble import load_ensemble


def probabilities_apart(ensemble: Path, windows: np.ndarray) -> np.ndarray:
    """What `Ensemble.probabilities` gives for the ensemble in this folder."""
    with TemporaryDirectory(prefix="evidencekit-") as scratch:
        np.save(file := Path(scratch) / "handed.npy", windows)
        command = [sys.executable, "-P", "-m", __name__, str(ensemble), str(file)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if done.returncode:
            last = done.stderr.strip().rpartition("\n")[2]
            raise InputError(last if done.returncode == 2 else f"The ensemble failed ({last}); check TensorFlow.")
        return np.load(file)


if __name__ == "__main__":
    try:
        np.save(sys.argv[2], load_ensemble(sys.argv[1]).probabilities(np.load(sys.argv[2])))
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
