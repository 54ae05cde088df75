"""Combines several corpora into one, with a common label scale or set of classes."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from datasets import Dataset, DatasetDict, Features, concatenate_datasets

from hf_msa.common.errors import InputError
from hf_msa.common.features import FeatureSpec, sort_modalities
from hf_msa.data.checksums import compute_cache_key
from hf_msa.data.labels.remapping import match_names, match_scale, remap_labels
from hf_msa.data.labels.scales import resolve_label_range
from hf_msa.data.schema import SPLITS, Corpus, CorpusInfo, build_features

DATASET_COLUMN = "dataset"


def reconcile_labels(corpus: Corpus, info: CorpusInfo) -> Corpus:
    """Converts labels to the classes or the scale of another corpus.

    Args:
        corpus: The corpus to convert.
        info: The metadata of the other corpus.

    Returns:
        The converted corpus. Scores are mapped linearly from their own scale.

    Raises:
        InputError: If the tasks or the label names differ, or the scale of `corpus` is unknown.
    """
    if not corpus.info.has_labels:
        raise InputError(f"{corpus.info.name} has no labels; select the label column with --label_column")
    corpus = remap_labels(corpus, info.task, info.label_names)
    if not info.label_range:
        return corpus
    corpus = resolve_label_range(corpus)
    return match_scale(replace(corpus, info=replace(corpus.info, scale="stated")), info.label_range, rescale=True)


def check_compatible_features(corpora: Sequence[Corpus]) -> None:
    """Checks that one model can read the features of several corpora.

    Args:
        corpora: The corpora.

    Raises:
        InputError: If two corpora have different features for one modality, or differ in alignment.
    """
    infos = [corpus.info for corpus in corpora if corpus.info.features]
    for index, info in enumerate(infos):
        for previous in infos[:index]:
            for modality in sort_modalities(info.features.keys() & previous.features.keys()):
                if not previous.features[modality].is_compatible_with(info.features[modality]):
                    raise InputError(
                        f"the {modality} features of {previous.name} ({previous.features[modality]}) and {info.name} "
                        f"({info.features[modality]}) differ; exclude {modality} with --modalities"
                    )
            if info.aligned != previous.aligned:
                raise InputError(f"only one of {previous.name} and {info.name} is word-aligned; see --feature_rows")


def drop_unused_features(corpora: Sequence[Corpus], modalities: Sequence[str]) -> list[Corpus]:
    """Removes the features that a run does not use, if they are incompatible. Leakage detection needs the others.

    Args:
        corpora: The corpora.
        modalities: The modalities of the run. If empty, it uses all.

    Returns:
        The corpora.
    """
    with suppress(InputError):
        check_compatible_features(corpora)
        return list(corpora)
    reduced_corpora = []
    for corpus in corpora:
        features = {name: spec for name, spec in corpus.info.features.items() if name in modalities or not modalities}
        columns = [f"{name}_features" for name in corpus.info.features if name not in features]
        info = replace(corpus.info, features=features)
        reduced_corpora.append(replace(corpus, splits=corpus.splits.remove_columns(columns), info=info))
    return reduced_corpora


def make_names_unique(corpora: Sequence[Corpus]) -> list[Corpus]:
    """Numbers the corpora that have the name of an earlier one, such as a second label.csv.

    Args:
        corpora: The corpora.

    Returns:
        The corpora, with names such as "label.csv" and "label.csv (2)".
    """
    name_counts: Counter[str] = Counter()
    renamed_corpora = []
    for corpus in corpora:
        name = corpus.info.name
        name_counts[name] += 1
        unique_name = f"{name} ({name_counts[name]})" if name_counts[name] > 1 else name
        renamed_corpora.append(replace(corpus, info=replace(corpus.info, name=unique_name)))
    return renamed_corpora


def merge_corpora(corpora: Sequence[Corpus]) -> Corpus:
    """Concatenates the splits of several corpora. Scores get the scale of the first, and classes are united.

    Args:
        corpora: Labeled corpora with distinct names. The `label_range` of the first must be resolved.

    Returns:
        A corpus whose `DATASET_COLUMN` has the name of each clip's source, which also prefixes the clip's id. A clip
        has no frames for a modality that its source lacks.

    Raises:
        InputError: If the labels or the features are incompatible.
    """
    if len(corpora) == 1:
        return corpora[0]
    check_compatible_features(corpora)
    info = _merge_infos([corpus.info for corpus in corpora])
    corpora = [reconcile_labels(corpus, info) for corpus in corpora]
    splits = DatasetDict()
    for split in SPLITS:
        parts = [_conform_split(corpus, split, info) for corpus in corpora if split in corpus.splits]
        if parts:
            splits[split] = concatenate_datasets(parts)
    return Corpus(
        splits,
        info,
        unreadable=[message for corpus in corpora for message in corpus.unreadable],
        parquet_files=[path for corpus in corpora for path in corpus.parquet_files],
        files=[path for corpus in corpora for path in corpus.files],
    )


def _merge_infos(infos: Sequence[CorpusInfo]) -> CorpusInfo:
    first_info = infos[0]
    label_names = list(first_info.label_names)
    specs: dict[str, FeatureSpec] = {}
    for info in infos:
        if first_info.task == info.task == "classes":
            matches = zip(info.label_names, match_names(info.label_names, label_names), strict=True)
            label_names += [name for name, index in matches if index is None]
        specs |= {name: spec for name, spec in info.features.items() if name not in specs or not specs[name].kind}
    return replace(
        first_info,
        name=" + ".join(info.name for info in infos),
        features={name: specs[name] for name in sort_modalities(specs)},
        aligned=any(info.aligned for info in infos if info.features),
        scale="stated",
        synthetic=any(info.synthetic for info in infos),
        sha256=compute_cache_key([info.sha256 for info in infos]),
        timed=any(info.timed for info in infos),
        hub_id=None,
        extractor=next((info.extractor for info in infos if info.extractor), None),
        label_names=label_names,
        has_speakers=any(info.has_speakers for info in infos),
        metadata_columns=[
            name for name in first_info.metadata_columns if all(name in i.metadata_columns for i in infos)
        ],
    )


def _conform_split(corpus: Corpus, split: str, info: CorpusInfo) -> Dataset:
    """Returns a split with the columns of `info` and `DATASET_COLUMN`."""
    clips = corpus.splits[split]
    schema = build_features(info)
    ids = clips["id"][:]
    prefixed_ids = [f"{corpus.info.name}/{clip_id}" for clip_id in ids]
    # A clip without a video has its own id as `video_id`. Real video ids are kept, for the leakage check.
    video_ids = [
        prefixed_id if video_id == clip_id else video_id
        for video_id, clip_id, prefixed_id in zip(clips["video_id"][:], ids, prefixed_ids, strict=True)
    ]
    columns: dict[str, list] = {"id": prefixed_ids, "video_id": video_ids}
    for name, feature in schema.items():
        if name not in clips.column_names:
            empty_value = np.zeros((0, feature.shape[1]), np.float32) if name.endswith("_features") else None
            columns[name] = [empty_value] * len(clips)
    new_columns = Dataset.from_dict(columns, Features({name: schema[name] for name in columns}))
    clips = concatenate_datasets([clips.remove_columns(["id", "video_id"]), new_columns], axis=1)
    return clips.select_columns(list(schema)).add_column(DATASET_COLUMN, [corpus.info.name] * len(clips))
