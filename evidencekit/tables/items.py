"""A chosen feature with its bands, its benign baseline and the words for each band."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from os.path import commonprefix

import numpy as np
import polars as pl

from evidencekit.cases import Evidence, Source
from evidencekit.prompt import estimate_tokens, plain
from evidencekit.tables.arrays import blanks
from evidencekit.tables.derive import GAPS, Feature
from evidencekit.tables.spec import Spec

_MOST_LEVELS = 48
_LONGEST_READING = 80


@dataclass(frozen=True)
class Item:
    """A number's bands lie between its `cuts`; a category's are its `levels`, then one for any other. Blank is last."""

    feature: Feature
    name: str
    modality: str
    unit: str
    cuts: list[float]
    levels: dict[str, str] | None
    """Each level of a category, and the words for it."""
    typical: int
    """The band that most benign rows fall in. A prompt leaves it unsaid unless `always` is set."""
    always: bool
    usual: float | str | None
    benign_range: list[float]

    def bands(self, values: pl.Series) -> np.ndarray:
        bands = _bands(values, self.cuts, self.levels)
        if self.feature.derivation != "value":
            # A derived value is blank where there is no history yet, which is not news.
            bands[blanks(values)] = self.typical
        return bands

    @cached_property
    def statements(self) -> list[str]:
        """What is said of each band. Every statement is true of every value in its band."""
        name = plain(self.name, 96)
        if self.levels is not None:
            return [f"{name} {words}" for words in (*self.levels.values(), "other", "blank")]
        if self.feature.rule.measure == "flag":
            return [f"not {name}", name, f"{name} blank"]
        below = [f"{name} <={short(cut)}" for cut in self.cuts]
        above = [f"{name} >{short(cut)}" for cut in self.cuts]
        turn = min(self.typical + 1, len(self.cuts))
        return [*below[:turn], *(above[turn - 1 :] or [f"{name} present"]), f"{name} blank"]

    def evidence(self, value: float | str | None, band: int, source: Source, asset: str) -> Evidence:
        return Evidence(
            id=self.feature.id,
            name=self.name,
            modality=self.modality,
            value=self.shown(value),
            unit=self.unit,
            usual=self.shown(self.usual),
            reading=self.reading(value),
            usual_reading=self.reading(self.usual),
            standing=self.standing(value),
            statement=self.statements[band],
            asset=asset,
            source=source,
        )

    def shown(self, value: float | str | None) -> float | str | None:
        if self.feature.rule.measure == "flag" and value is not None:
            return "yes" if value else "no"
        return value

    def reading(self, value: float | str | None) -> str:
        shown = self.shown(value)
        if isinstance(shown, str):
            words = (self.levels or {}).get(shown, "#")
            return shown[:_LONGEST_READING] if words.startswith("#") or words == plain(shown) else words
        if shown is None:
            return "blank"
        rounded = float(f"{shown:.9g}")
        # Rounding is owned up to, and never carries a value across a cut.
        exact = rounded == shown or np.searchsorted(self.cuts, rounded) != np.searchsorted(self.cuts, shown)
        return self._amount(shown) if exact or shown.is_integer() else f"about {self._amount(rounded)}"

    def _amount(self, number: float) -> str:
        return repr(float(number)).removesuffix(".0") + f" {self.unit}".replace(" 1/", "/").rstrip()

    @property
    def blank(self) -> int:
        """The last band."""
        return len(self.cuts if self.levels is None else self.levels) + 1

    def bounds(self, bands: Collection[int]) -> tuple[float | None, float | None]:
        """Neighbouring bands of a number hold what is above the first of these, and at most the second."""
        edges = [None, *self.cuts, None, None]
        return (None, None) if self.levels is not None else (edges[min(bands)], edges[max(bands) + 1])

    def within(self, bands: Collection[int]) -> str:
        """What a value in one of these bands is, in words."""
        if self.levels is not None:
            words = [*map(self.reading, self.levels), "a rare or new value", "blank"]
            inside, outside = ([w for at, w in enumerate(words) if (at in bands) == side] for side in (True, False))
            return " or ".join(inside) if len(inside) <= len(outside) else f"not {' or '.join(outside)}"
        if self.feature.rule.measure == "flag":
            return "yes" if 1 in bands else "no"
        if min(bands) == self.blank:
            return "blank"
        limits = zip(("above", "at most"), self.bounds(bands), strict=True)
        return " and ".join(f"{side} {self._amount(cut)}" for side, cut in limits if cut is not None) or "not blank"

    def standing(self, value: float | str | None) -> str:
        """How a value stands to the central 98% of benign training rows, or to their commonest level."""
        if value is None:
            return "blank"
        if isinstance(value, str) or self.feature.rule.measure == "flag" or not self.benign_range:
            return "usual" if value == self.usual else "different"
        low, high = self.benign_range
        return "high" if value > high else "low" if value < low else "within benign range"


def short(number: float) -> str:
    """A number in few tokens, with no digit lost.

    >>> short(45000.0), short(0.55), short(-2500000.0), short(1250.0)
    ('45k', '0.55', '-2.5M', '1250')
    """
    exact = Decimal(repr(number))
    forms = [f"{exact.scaleb(-power).normalize():f}{mark}" for power, mark in ((0, ""), (3, "k"), (6, "M"), (9, "G"))]
    return min((form for index, form in enumerate(forms) if abs(number) >= 1000**index or not index), key=len)


def _bands(values: pl.Series, cuts: Sequence[float], levels: dict[str, str] | None) -> np.ndarray:
    if levels is None:
        bands, blank = np.searchsorted(cuts, values.to_numpy()), len(cuts) + 1
    else:
        numbered = {level: band for band, level in enumerate(levels)}
        bands = values.replace_strict(numbered, default=len(levels), return_dtype=pl.Int16).to_numpy()
        blank = len(levels) + 1
    return np.where(blanks(values), blank, bands).astype(np.int16)


def _level_words(levels: Sequence[str], given: dict[str, str]) -> dict[str, str]:
    """Short, distinct words for each level: the spec's, else what sets it apart from the others, else a number."""
    given = {level.lower(): words for level, words in given.items()}
    long = len(levels) > 1 and max(map(len, levels)) > 16
    start = len(commonprefix(levels)) if long else 0
    end = len(commonprefix([level[start:][::-1] for level in levels])) if long else 0
    words: dict[str, str] = {}
    for number, level in enumerate(levels, 1):
        said = plain(given.get(level.lower(), level[start : len(level) - end]))
        usable = said and said not in (*words.values(), "other", "blank") and not said.startswith("#")
        words[level] = said if usable and (level.lower() in given or estimate_tokens(said) <= 6) else f"#{number}"
    return words


def fit_item(feature: Feature, values: pl.Series, benign: np.ndarray, cuts: list[float], spec: Spec) -> Item:
    """`values` are the feature's on training rows, and `benign` marks those that set the baseline."""
    timing = feature.derivation in GAPS
    columns = [] if timing else [spec.columns[name] for name in feature.columns]
    normal = values.filter(benign).drop_nulls()
    levels, benign_range = None, []
    if values.dtype == pl.String:
        counts = values.alias("level").drop_nulls().value_counts().sort(["count", "level"], descending=[True, False])
        levels = _level_words(counts["level"][:_MOST_LEVELS].to_list(), columns[0].values or {})
    elif feature.rule.measure == "flag":
        cuts = [0.0]
    elif len(normal):
        benign_range = np.quantile(normal.to_numpy(), [0.01, 0.99], method="nearest").tolist()
    counted = values.filter(benign) if feature.derivation == "value" else normal
    typical = int(np.bincount(_bands(counted, cuts, levels), minlength=1).argmax())
    # The usual value is taken inside the typical band, so that putting it in an item's place gives that band.
    inside = normal.filter(_bands(normal, cuts, levels) == typical).sort()
    return Item(
        feature=feature,
        name=feature.rule.name.format(
            *([feature.modality] if feature.modality else (column.name for column in columns))
        ),
        modality="timing" if timing else str(columns[0].modality),
        unit="s" if timing else (columns[0].unit or "") if feature.rule.measure == "unit" else "",
        cuts=cuts,
        levels=levels,
        typical=typical,
        always=levels is not None and feature.columns[0] in (spec.entity or []),
        usual=inside[len(inside) // 2] if len(inside) else None,
        benign_range=benign_range,
    )
