"""Distinguishes ordinal labels (regression targets) from nominal class ids."""

import re
from collections.abc import Sequence, Set
from itertools import pairwise

_SCORE_COLUMN_PATTERN = re.compile(r"(?<![a-z])(score|rating|star|sentiment)s?(?![a-z])")
_STAR_COUNT_PATTERN = re.compile(r"(\d{1,3}) ?stars?")
_POLARITY_SIGNS = {"negative": -1, "neg": -1, "bad": -1, "neutral": 0, "neu": 0, "positive": 1, "pos": 1, "good": 1}
_MODIFIER_INTENSITIES = {"slightly": 1, "weakly": 1, "somewhat": 1, "": 2, "very": 3, "strongly": 3, "extremely": 4}


def is_score_column(name: str) -> bool:
    """Checks whether a column name indicates regression labels.

    Args:
        name: The lowercase column name.

    Returns:
        True for names such as `rating` and `review_score`.
    """
    return _SCORE_COLUMN_PATTERN.search(name) is not None


def are_ordinal_names(class_names: Sequence[str]) -> bool:
    """Checks whether the ids of a `ClassLabel` form a sentiment scale.

    Args:
        class_names: The class names, in id order.

    Returns:
        True for ascending star counts, and for ascending polarities that are symmetric around neutral.
    """
    names = [" ".join(re.split(r"[\s_]+", name.lower())).strip() for name in class_names]
    star_matches = [_STAR_COUNT_PATTERN.fullmatch(name) for name in names]
    ranks = [int(match[1]) for match in star_matches if match]
    if not ranks:
        for name in names:
            modifier, _, polarity = name.rpartition(" ")
            if modifier in _MODIFIER_INTENSITIES and polarity in _POLARITY_SIGNS:
                ranks.append(_MODIFIER_INTENSITIES[modifier] * _POLARITY_SIGNS[polarity])
        if sum(rank < 0 for rank in ranks) != sum(rank > 0 for rank in ranks):
            return False
    return len(ranks) == len(names) > 1 and all(lower < higher for lower, higher in pairwise(ranks))


def are_probable_class_ids(labels: Set[float]) -> bool:
    """Checks whether numeric labels could be class ids.

    Args:
        labels: The distinct label values.

    Returns:
        True for three or more non-negative integers that cover at least half of their range. A -1 is ignored,
        because it is the usual sentinel for an unlabeled row.
    """
    labels = labels - {-1}
    if len(labels) < 3 or not all(label >= 0 and label.is_integer() for label in labels):
        return False
    return 2 * len(labels) >= max(labels)
