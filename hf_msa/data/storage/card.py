"""Generates the dataset card (README.md), whose `configs` metadata lets `load_dataset` load the directory."""

import re
from textwrap import indent

from huggingface_hub import DatasetCardData

from hf_msa.data.schema import CorpusInfo, build_stored_features

COLUMN_DESCRIPTIONS = {
    "id": "unique id of the clip",
    "video_id": "id of the source video",
    "clip_id": "number or name of the clip within the video",
    "text": "transcript",
    "speaker": "speaker id; null if unknown",
    "feature_rows": "whether each feature row corresponds to a word or a frame",
    "label": "regression score, class index, or one value per label; null in an unlabeled test split",
    "start": "start time in the video, in seconds",
    "end": "end time in the video, in seconds",
}
CARD_TEMPLATE = """---
{metadata}
---
# Multimodal sentiment dataset

Converted by `hf-msa prepare`. The license terms of the source apply; cite its authors.

{summary}

| Column | Description |
|---|---|
{columns}

Features are unpadded and unnormalized. NaN marks a missing value, and an all-zero row marks a missing frame.
A clip without a modality has zero rows for it.
In word-aligned features, row i corresponds to word i of `text.split()`.
"""


def build_dataset_card(info: CorpusInfo, split_files: dict[str, str], files_sha256: str, summary: str) -> str:
    """Renders the dataset card.

    Args:
        info: The dataset metadata.
        split_files: The relative Parquet path of each split.
        files_sha256: The checksum of the Parquet files.
        summary: The conversion summary.

    Returns:
        Markdown with YAML front matter.
    """
    descriptions = dict(COLUMN_DESCRIPTIONS)
    for modality in info.features:
        descriptions[f"{modality}_features"] = "float32, frames x columns"
        descriptions[f"{modality}_kind"] = f"{modality} feature type"
    rows = [
        f"| `{name}` | {descriptions[name]} |"
        if name in descriptions
        else f"| {_escape_name(name)} | column of the source table |"
        for name in build_stored_features(info)
    ]
    data_files = [{"split": split, "path": path} for split, path in split_files.items()]
    metadata = DatasetCardData(
        pretty_name=info.name,
        tags=["multimodal", "sentiment-analysis", "hf-msa"],
        # The cache key of `load_dataset` covers only the directory name and `configs`. Without files_sha256, it would
        # return stale rows from a previous directory with the same name.
        configs=[{"config_name": "default", "description": f"Parquet {files_sha256}", "data_files": data_files}],
    )
    return CARD_TEMPLATE.format(
        metadata=metadata.to_yaml(),
        summary=indent(summary, "    "),  # A code block prevents names and ids from being rendered as markup.
        columns="\n".join(rows),
    )


def _escape_name(name: str) -> str:
    return re.sub(r"[\W_]", lambda match: f"&#{ord(match[0])};", name)
