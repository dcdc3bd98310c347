"""From lines of a log to BERT's tokens."""

from collections import Counter

import numpy as np
import polars as pl
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

PAD, UNKNOWN, START = SPECIAL = ("[PAD]", "[UNK]", "[CLS]")
_MOST_WORDS, _FEWEST_USES, _MOST_CHARACTERS = 4000, 3, 2000
_ADDRESS_OR_CLOCK = (
    r"\b\d{1,3}(\.\d{1,3}){3}(:\d+)?\b|\b[0-9a-f]{0,4}(::?[0-9a-f]{1,4}){2,}\b(\.\d+)?|\b\d{4}-\d\d-\d\d"
)
"""In a message as in a column, these say where and when the training attacks happened to be made."""


def _readable(lines: pl.Series) -> pl.Series:
    return lines.alias("line").fill_null("").str.slice(0, _MOST_CHARACTERS).str.replace_all(_ADDRESS_OR_CLOCK, "#")


def fit_tokenizer(lines: pl.Series) -> Tokenizer:
    """A vocabulary of the words in these lines. Its special tokens are no words, so no line can spell one."""
    splitter = Tokenizer(models.WordLevel())
    splitter.normalizer = normalizers.BertNormalizer()
    splitter.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    uses = Counter[str]()
    for line, count in _readable(lines).value_counts().iter_rows():
        for word, _ in splitter.pre_tokenizer.pre_tokenize_str(splitter.normalizer.normalize_str(line)):
            uses[word] += count
    words = sorted((word for word in uses if uses[word] >= _FEWEST_USES), key=lambda word: (-uses[word], word))
    splitter.model = models.WordLevel({word: at for at, word in enumerate([*SPECIAL, *words[:_MOST_WORDS]])}, UNKNOWN)
    return splitter


def tokenise(tokenizer: Tokenizer, lines: pl.Series, most: int) -> np.ndarray:
    """By line and position, padded with zeros."""
    tokenizer.encode_special_tokens = True
    lines = _readable(lines)
    distinct = lines.unique()
    tokens = np.zeros((len(distinct), most), np.int32)
    for own, encoding in zip(
        tokens, tokenizer.encode_batch_fast(distinct.to_list(), add_special_tokens=False), strict=True
    ):
        ids = encoding.ids[:most]
        own[: len(ids)] = ids
    return tokens[lines.replace_strict(distinct, range(len(distinct))).to_numpy()]
