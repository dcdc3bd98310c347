"""The operator's report that answers a case (equation 6)."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from scipy.special import softmax

from evidencekit.cases import Answer, Decision
from evidencekit.prompt import plain, report_opening
from evidencekit.tables.arrays import dense_ranks, distinct_rows, in_blocks
from evidencekit.tables.encoder import Encoded, Encoder

_HUNDREDTHS = pl.Series([f"{hundredths / 100:.2f}" for hundredths in range(101)])


class ReportWriter:
    """Writes reports from how often each class of training cases made each statement."""

    def __init__(
        self, decision: Decision, encoder: Encoder, encoded: Encoded, train: np.ndarray, answers: Sequence[Answer]
    ) -> None:
        """`answers` are those of the rows' distinct labels."""
        self._label, self._words = encoded.rows.labels[1], pl.Series([*encoder.vocabulary, None])
        self._own = np.array([decision.answers.index(one) if one in decision.answers else -1 for one in answers])
        self._attack = np.array([answer.kind == "attack" for answer in answers])
        self._openings = pl.Series([report_opening(decision, answer) for answer in answers])
        self._names, size = pl.Series([plain(label) for label in decision.labels]), len(decision.answers)

        # The last row of each table is for -1, where nothing is said.
        seen = np.zeros((len(self._words), size))
        for index in in_blocks(np.flatnonzero(train)):
            said = encoder.said(encoded.patterns[encoded.pattern[index]])[0] % len(seen)
            cells = said * size + self._own[self._label[index], None]
            seen += np.bincount(cells.ravel(), minlength=seen.size).reshape(seen.shape)
        self._sizes = np.bincount(self._own[self._label[train]], minlength=size)
        self._rates = np.log((seen + 0.5) / (self._sizes + 1))
        elsewhere = np.log((seen.sum(axis=1, keepdims=True) - seen + 0.5) / (self._sizes.sum() - self._sizes + 1))
        self._support = self._rates - elsewhere
        self._rates[-1], self._support[-1] = 0, -np.inf

        # Patterns that differ only in what is shed read alike.
        marks = np.random.default_rng(0).integers(2**62, size=len(seen)) * (np.arange(len(seen)) < len(seen) - 1)
        wording = np.concatenate([marks[encoder.said(some)[0]].sum(axis=1) for some in in_blocks(encoded.patterns)])
        wording = dense_ranks(wording)[encoded.pattern]
        same = distinct_rows([wording, self._label + 1])[1]
        self._alike, self._agreeing = (np.bincount(key, train).astype(np.int32)[key] for key in (wording, same))

    def write(self, index: np.ndarray, said: np.ndarray) -> pl.Series:
        """The answer's code, then the report, for the rows at `index`. `said` is what the encoder says of them."""
        label, each = self._label[index], np.arange(len(index))
        own = self._own[label]
        known = own >= 0
        likely = np.log(np.maximum(self._sizes, 1e-9)) + sum(self._rates[column] for column in said.T)
        rival = np.where(np.arange(len(self._sizes)) == own[:, None], -np.inf, likely).argmax(axis=1)
        # An answer that was never trained on cites the first statements.
        support = np.where(known[:, None] | (said < 0), self._support[said, own[:, None]], 1)
        best = support.argmax(axis=1)
        support[each, best] = -np.inf
        second = np.where(support.max(axis=1) > 0, said[each, support.argmax(axis=1)], -1)
        against = self._rates[said, own[:, None]] - self._rates[said, rival[:, None]]
        confidence = (self._agreeing[index] + softmax(likely, axis=1)[each, own]) / (self._alike[index] + 1)
        parts = {
            "opening": self._openings.gather(label),
            "best": self._words.gather(said[each, best]),
            "second": self._words.gather(second),
            "rival": self._names.gather(rival),
            "rarer": self._words.gather(np.where(against.max(axis=1) > 0, said[each, against.argmax(axis=1)], -1)),
            "confidence": _HUNDREDTHS.gather(np.rint(100 * confidence * known).astype(int)),
            "known": known,
            "attack": self._attack[label],
        }
        ruling = (
            pl.when(~pl.col("known"))
            .then(pl.lit("No known type fits."))
            .when(pl.col("rarer").is_not_null())
            .then(pl.format("Not {}, where {} is rarer.", "rival", "rarer"))
            .when("attack")
            .then(pl.format("Close to {}.", "rival"))
            .otherwise(pl.format("Not {}, which would show more than this.", "rival"))
        )
        cited = pl.concat_str("best", "second", separator="; ", ignore_nulls=True)
        report = pl.format("{} {}. {}\nconfidence: {}", "opening", cited, ruling, "confidence")
        return pl.DataFrame(parts).select(report).to_series()
