"""Finding the texts nearest to a query: by meaning, by keyword, or by both."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from evidencekit.progress import progress_bar

METHODS = ("standard", "keyword", "hybrid")
_SATURATION, _LENGTH_WEIGHT, _FUSION = 1.5, 0.75, 60
_BATCH, _MOST_TOKENS = 32, 256


class Embedder:
    """Unit vectors: the mean of an encoder's last states. Each text is embedded once."""

    def __init__(self, name: str) -> None:
        from evidencekit.llm.models import load_encoder, load_tokenizer

        self._model, self._tokenizer, self._known = load_encoder(name), load_tokenizer(name), dict[str, np.ndarray]()

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        new = sorted(set(texts) - self._known.keys(), key=lambda text: (len(text), text))
        most = min(_MOST_TOKENS, self._model.config.max_position_embeddings)
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        with progress_bar("Embedding", len(new)) as advance:
            for some in (new[start : start + _BATCH] for start in range(0, len(new), _BATCH)):
                batch = self._tokenizer(some, padding=True, truncation=True, max_length=most, return_tensors="pt")
                states = self._model(**batch.to(self._model.device)).last_hidden_state.float()
                sums = (states * batch["attention_mask"][..., None]).sum(dim=1).cpu().numpy()
                self._known.update(zip(some, sums / np.linalg.norm(sums, axis=1, keepdims=True), strict=True))
                advance(len(some))
        return np.array([self._known[text] for text in texts])


class Index:
    def __init__(self, texts: Sequence[str], embed: Embedder) -> None:
        from sklearn.feature_extraction.text import CountVectorizer

        self._texts, self._embed = texts, embed
        # A comparison is a term, and so is a pair of neighbours, or `gap >3` would match any mention of a gap.
        self._terms = CountVectorizer(token_pattern=r"[<>]=?-?[\w.]+|\w+|\A\W+\Z", ngram_range=(1, 2))

    @cached_property
    def _bm25(self) -> csr_array:
        """Each term's part of a text's Okapi BM25 score."""
        counts = csr_array(self._terms.fit_transform(self._texts), dtype=float)
        lengths, holding = counts.sum(axis=1), np.bincount(counts.indices)
        rarity = np.log1p((len(lengths) - holding + 0.5) / (holding + 0.5))
        damping = _SATURATION * (1 - _LENGTH_WEIGHT + _LENGTH_WEIGHT * lengths / lengths.mean())
        each = np.repeat(damping, np.diff(counts.indptr))
        counts.data = rarity[counts.indices] * counts.data * (_SATURATION + 1) / (counts.data + each)
        return counts

    def scores(self, queries: Sequence[str], method: str) -> np.ndarray:
        from scipy.stats import rankdata

        if method == "standard":
            return self._embed(queries) @ self._embed(self._texts).T
        if method == "keyword":
            return (self._bm25 @ csr_array(self._terms.transform(queries) > 0).T).T.toarray()
        # Reciprocal rank fusion.
        return np.sum([1 / (_FUSION + rankdata(-self.scores(queries, one), axis=1)) for one in METHODS[:2]], axis=0)

    def nearest(self, queries: Sequence[str], method: str, most: int) -> list[list[int]]:
        """For each query, the positions of the best texts, best first."""
        if not self._texts:
            return [[] for _ in queries]
        parts = (self.scores(queries[start : start + 256], method) for start in range(0, len(queries), 256))
        return [row for scores in parts for row in np.argsort(-scores, kind="stable")[:, :most].tolist()]
