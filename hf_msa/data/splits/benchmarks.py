"""Identifies benchmark corpora by their split sizes."""

from hf_msa.data.schema import SPLITS, Corpus

BENCHMARK_SPLIT_SIZES = {"mosi": (1284, 229, 686), "mosei": (16326, 1871, 4659), "sims": (1368, 456, 457)}
MIN_SPLIT_SIZE_FRACTION = 0.99  # The copies that other toolkits distribute omit a few clips.


def identify_benchmark(corpus: Corpus) -> str:
    """Identifies the benchmark whose published results are comparable to results on `corpus`.

    Args:
        corpus: The corpus.

    Returns:
        The result of `identify_corpus` if the labels are from the standard sentiment column, else an empty string.
    """
    if corpus.info.label_columns not in (None, ["label"], ["sentiment"]):
        return ""
    return identify_corpus(corpus)


def identify_corpus(corpus: Corpus) -> str:
    """Identifies a benchmark corpus by its split sizes and its signed regression labels.

    Args:
        corpus: The corpus.

    Returns:
        A key of `BENCHMARK_SPLIT_SIZES`, or an empty string if none matches.
    """
    if not corpus.info.label_range or min(corpus.info.label_range) >= 0:
        return ""
    actual_sizes = [len(corpus.splits.get(split, ())) for split in SPLITS]
    for name, expected_sizes in BENCHMARK_SPLIT_SIZES.items():
        size_pairs = zip(actual_sizes, expected_sizes, strict=True)
        if all(MIN_SPLIT_SIZE_FRACTION * expected <= actual <= expected for actual, expected in size_pairs):
            return name
    return ""
