"""The scenarios as one offline page."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure
from skimage.feature import hog

from evidencekit.saving import plot_label

from ..pages import picture, render
from .features import HOG, denoised, segmented
from .figures import CLEAN, Scenarios
from .scenarios import Study

_MOST_SHOWN = 4


def render_scenarios(found: Scenarios, study: Study) -> str:
    shown = min(_MOST_SHOWN, len(study.classes))
    return render("pmu.html", found=found, stages=picture(partial(_stages, study, shown), 4.0))


def _stages(study: Study, shown: int, figure: Figure) -> None:
    events = [int(np.argmax(study.y == label)) for label in range(shown)]
    fooling = study.conditions["FGSM"].images[events]
    cleaned = denoised(study.denoiser, fooling)
    painted = segmented(cleaned)
    edges = np.array([hog(image, **HOG, visualize=True, channel_axis=2)[1] for image in painted])
    stages = {CLEAN: study.images[events], "FGSM": fooling, "denoised": cleaned, "segmented": painted, "HOG": edges}
    grid = figure.subplots(len(stages), shown, squeeze=False)
    for row, (stage, images) in zip(grid, stages.items(), strict=True):
        row[0].set_ylabel(stage)
        for axes, image in zip(row, images, strict=True):
            axes.imshow(image.swapaxes(0, 1), "Greys", aspect="auto", interpolation="none")
            axes.set(xticks=[], yticks=[])
    for axes, name in zip(grid[0], study.classes, strict=False):
        axes.set_title(plot_label(name))
