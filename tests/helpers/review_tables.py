"""Synthetic, text-only CSV tables of reviews with regression labels."""

from hf_msa.data.sample import ADJECTIVE_POLARITIES, SENTENCE_PREFIXES, SENTENCE_SUBJECTS

CSV_ROWS = [
    f"{prefix} {subject} was {adjective},{3 * polarity}"
    for prefix in SENTENCE_PREFIXES
    for subject in SENTENCE_SUBJECTS
    for adjective, polarity in ADJECTIVE_POLARITIES.items()
]


def write_csv(path, rows, header="text,label"):
    """Writes `header` and `rows`, one per line, and returns `path` as a string."""
    path.write_text("\n".join([header, *rows]))
    return str(path)
