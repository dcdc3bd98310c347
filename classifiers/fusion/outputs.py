"""What a detector says of some windows, as an ensemble's outputs, which a reasoner takes as evidence."""

import numpy as np
import polars as pl

from evidencekit.cases import Decision
from evidencekit.ensembles import WEIGHT, Outputs
from evidencekit.tables.rows import Rows

from .detector import Judged
from .figures import FUSED, member_name


def as_outputs(judged: Judged, rows: Rows, decision: Decision) -> Outputs:
    """The members are the detector and each modality on its own. The weight of one that is absent is blank."""
    names = {name: member_name(name) for name in judged.alone}
    weights = {
        f"{member} {WEIGHT}": np.where(judged.present[name], judged.weights[name].round(4), np.nan)
        for name, member in names.items()
    }
    about = pl.DataFrame({"origin": rows.ids(), "channel": rows.assets().replace("", None)})
    said = np.array([judged.probabilities, *judged.alone.values()]).round(6)
    return Outputs((FUSED, *names.values()), tuple(decision.labels), said, weights, about)
