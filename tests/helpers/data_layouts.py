"""Writers that store the same synthetic clips in each supported dataset layout."""

import csv
import json
import pickle
import re
from dataclasses import dataclass

import numpy as np
import pytest
from tokenizers import BertWordPieceTokenizer

FEATURE_DIMS = {"audio": 3, "vision": 4}
# The BERT subword tokens are hard-coded, so that the expected values do not depend on a tokenizer.
SUBWORDS_BY_WORD = {
    "good": ["good"],
    "BAD": ["bad"],
    "NA": ["na"],
    "film,": ["film", ","],
    "don't": ["don", "'", "t"],
    "unwatchable": ["un", "##watch", "##able"],
    "café": ["cafe"],
}
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
TOKENIZER_VOCABULARY = SPECIAL_TOKENS + [token for tokens in SUBWORDS_BY_WORD.values() for token in tokens]
SPLITS_BY_VIDEO_ID = {"0071": "train", "-3g5yACwYnA": "train", "1e5": "valid", "ab_12": "test"}
CLIP_INTERVAL_SECONDS = 20
PADDED_FRAME_COUNT = 16
MULT_ID_FORMATTERS = {
    "mosi": lambda example: [f"{example.video_id}_{example.clip_number}".encode(), b"0.0", b"1.0"],
    "multibench": lambda example: example.segment_id,
    "mosei": lambda example: [example.video_id, *map(str, example.span)],
}


@dataclass
class Example:
    """A synthetic clip. `vision` is all zeros if the clip has no face."""

    video_id: str
    clip_number: int
    split: str
    words: list
    label: float
    audio: np.ndarray
    vision: np.ndarray

    @property
    def id(self):
        return f"{self.video_id}$_${self.clip_number}"

    @property
    def segment_id(self):
        return f"{self.video_id}[{self.clip_number - 1}]"

    @property
    def text(self):
        return " ".join(self.words)

    @property
    def span(self):
        start = CLIP_INTERVAL_SECONDS * self.clip_number
        return [start, start + len(self.words)]


def make_examples(aligned=True, clips_per_video=3):
    """Returns deterministic random clips of four videos. The clip at index 1 has no face."""
    rng = np.random.default_rng(0)
    examples = []
    for video_id, split in SPLITS_BY_VIDEO_ID.items():
        for clip_number in range(1, clips_per_video + 1):
            words = [str(word) for word in rng.choice(list(SUBWORDS_BY_WORD), rng.integers(1, 6))]
            features = {}
            for modality, feature_dim in FEATURE_DIMS.items():
                frame_count = len(words) if aligned else rng.integers(1, 15)
                features[modality] = rng.integers(-999, 999, (frame_count, feature_dim)) / 64
            label = (len(examples) % 12 - 6) / 2
            examples.append(Example(video_id, clip_number, split, words, label, **features))
    examples[1].vision[:] = 0
    return examples


def get_expected_rows(examples):
    """Returns the result that `read_rows` is expected to give for a dataset of `examples`."""
    rows = {}
    for example in examples:
        row = {
            "split": "validation" if example.split == "valid" else example.split,
            "video_id": example.video_id,
            "clip_id": str(example.clip_number),
            "text": example.text,
            "label": example.label,
        }
        for modality in FEATURE_DIMS:
            frames = getattr(example, modality)
            row[f"{modality}_features"] = frames.tolist() if frames.any() else []
        rows[example.id] = row
    return rows


def read_rows(splits, excluded_columns=("start", "end")):
    """Returns the rows of a `DatasetDict` by id, each with its split name under `split`."""
    rows = ({"split": name, **row} for name, split in splits.items() for row in split)
    return {row["id"]: {key: row[key] for key in row if key not in ("id", *excluded_columns)} for row in rows}


def write_tokenizer(directory):
    """Writes a WordPiece tokenizer.json for `TOKENIZER_VOCABULARY`, and returns the directory."""
    vocabulary = {token: index for index, token in enumerate(TOKENIZER_VOCABULARY)}
    BertWordPieceTokenizer(vocabulary).save(str(directory / "tokenizer.json"))
    return str(directory)


def write_pickle(content, path, protocol=4):
    """Pickles `content` to `path`, and returns the path."""
    path.write_bytes(pickle.dumps(content, protocol))
    return str(path)


def _build_splits(examples, build_split, validation_key="valid"):
    splits = {}
    for split, key in (("train", "train"), ("valid", validation_key), ("test", "test")):
        split_examples = [example for example in examples if example.split == split]
        if split_examples:
            splits[key] = build_split(split_examples)
    return splits


def _pad_and_stack(arrays, length, pad_left=False):
    padded_arrays = []
    for array in arrays:
        padding = (length - len(array), 0) if pad_left else (0, length - len(array))
        padded_arrays.append(np.pad(array, (padding, (0, 0))))
    return np.stack(padded_arrays).astype(float)


def _build_mmsa_split(examples, pad_left=False, include_lengths=True):
    split = {
        "id": [example.id for example in examples],
        "raw_text": np.array([example.text for example in examples]),
        "regression_labels": np.array([example.label for example in examples], dtype="f4"),
    }
    for modality in FEATURE_DIMS:
        arrays = [getattr(example, modality) for example in examples]
        split[modality] = _pad_and_stack(arrays, PADDED_FRAME_COUNT, pad_left)
        if include_lengths:
            split[f"{modality}_lengths"] = [len(array) if array.any() else 1 for array in arrays]
    return split


def build_mmsa_content(examples, pad_left=False, include_lengths=True):
    """Returns the content of an unaligned MMSA pickle."""
    return _build_splits(examples, lambda split_examples: _build_mmsa_split(split_examples, pad_left, include_lengths))


def build_aligned_mmsa_content(examples, length=20):
    """Returns the content of a subword-aligned MMSA pickle with `length` tokens, including [CLS] and [SEP]."""

    def build_split(split_examples):
        split = _build_mmsa_split(split_examples, include_lengths=False)
        split["text_bert"] = np.zeros((len(split_examples), 3, length))
        for (input_ids, attention_mask, _), example in zip(split["text_bert"], split_examples, strict=True):
            subwords = [token for word in example.words for token in SUBWORDS_BY_WORD[word]]
            tokens = ["[CLS]", *subwords[: length - 2], "[SEP]"]
            input_ids[: len(tokens)] = [TOKENIZER_VOCABULARY.index(token) for token in tokens]
            attention_mask[: len(tokens)] = 1
        for modality in FEATURE_DIMS:
            arrays = []
            for example in split_examples:
                subword_counts = [len(SUBWORDS_BY_WORD[word]) for word in example.words]
                frames = getattr(example, modality).repeat(subword_counts, axis=0)
                arrays.append(np.pad(frames[: length - 2], ((1, 1), (0, 0))))
            split[modality] = _pad_and_stack(arrays, length)
        return split

    return _build_splits(examples, build_split)


def build_mult_content(examples, id_format="mosi", aligned=True):
    """Returns the content of a MulT pickle. `id_format` is a key of `MULT_ID_FORMATTERS`."""

    def build_split(split_examples):
        word_vectors = [np.ones((len(example.words), 2)) for example in split_examples]
        split = {
            "id": np.array([MULT_ID_FORMATTERS[id_format](example) for example in split_examples]),
            "labels": np.array([[[example.label]] for example in split_examples]),
            "text": _pad_and_stack(word_vectors, PADDED_FRAME_COUNT if aligned else 8, pad_left=True),
        }
        for modality in FEATURE_DIMS:
            arrays = [getattr(example, modality) for example in split_examples]
            split[modality] = _pad_and_stack(arrays, PADDED_FRAME_COUNT, pad_left=True)
        return split

    return _build_splits(examples, build_split)


def build_example_lists(examples, layout):
    """Returns a list of `(inputs, label, segment)` per split. `layout` is "mag", "misa" or "mmim"."""

    def build_tuple(example):
        misa_inputs = (np.arange(len(example.words)), example.vision, example.audio, example.words)
        inputs = {
            "mag": (example.words, example.vision, example.audio),
            "misa": misa_inputs,
            "mmim": (*misa_inputs, len(example.vision), len(example.audio)),
        }[layout]
        label = example.label if layout == "mag" else np.array([[example.label]])
        return inputs, label, example.segment_id

    return _build_splits(examples, lambda split_examples: list(map(build_tuple, split_examples)), validation_key="dev")


def write_split_files(examples, layout, directory):
    """Writes train.pkl, dev.pkl and test.pkl in a layout of `build_example_lists`, and returns the directory."""
    for split, split_examples in build_example_lists(examples, layout).items():
        write_pickle(split_examples, directory / f"{split}.pkl")
    return str(directory)


def write_table(examples, path, features=False):
    """Writes a CSV, TSV or JSON Lines table, and returns the path.

    If `features` is True, the rows reference .npy files. In JSON Lines, rows with an odd index have inline features.
    """
    rows = []
    for index, example in enumerate(examples):
        row = {
            "video_id": example.video_id,
            "clip_id": example.clip_number,
            "text": example.text,
            "label": example.label,
            "mode": example.split,
        }
        if features:
            inline = path.suffix == ".jsonl" and index % 2 == 1
            for modality in FEATURE_DIMS:
                feature_path = path.parent / f"{modality}{index}.npy"
                row[f"{modality}_features"] = _write_feature_cell(getattr(example, modality), feature_path, inline)
        rows.append(row)
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            writer = csv.DictWriter(file, rows[0], delimiter="\t" if path.suffix == ".tsv" else ",")
            writer.writeheader()
            writer.writerows(rows)
    return str(path)


def _write_feature_cell(frames, path, inline):
    """Saves `frames` to `path`, and returns the value of the table cell."""
    np.save(path, frames)
    if not frames.any():
        return None
    return frames.tolist() if inline else path.name


def write_csd(path, entries_by_video):
    """Writes a .csd file. `entries_by_video` maps each video id to a list of `(values, start, end)`."""
    h5py = pytest.importorskip("h5py")
    root_name = re.sub("CMU_MOSE?I_", "", path.stem)
    with h5py.File(path, "w") as file:
        for video_id, entries in entries_by_video.items():
            group = file.create_group(f"{root_name}/data/{video_id}")
            group["features"] = np.array([values for values, _, _ in entries])
            group["intervals"] = np.array([span for _, *span in entries], dtype="f4")


def write_label_csd(path, examples, get_values):
    """Writes a .csd file in which the label vector of each example is `get_values(example)`."""
    entries_by_video = {}
    for example in examples:
        entries_by_video.setdefault(example.video_id, []).append((get_values(example), *example.span))
    write_csd(path, entries_by_video)


def write_sdk(examples, directory, frames_per_row=1):
    """Writes the label, word, COVAREP and FACET .csd files, and returns the directory.

    Each word lasts one second, and a pause token follows each clip. Each feature row is expanded to
    `frames_per_row` frames whose mean equals the row.
    """
    sequences = {name: {} for name in ("Opinion_Labels", "TimestampedWords", "COVAREP", "Visual_Facet_42")}
    offsets = np.arange(frames_per_row) - (frames_per_row - 1) / 2
    for example in examples:
        labels, words, audio, vision = (videos.setdefault(example.video_id, []) for videos in sequences.values())
        start, end = example.span
        labels.append(([example.label], start, end))
        for index, word in enumerate([*example.words, "sp"]):
            words.append(([word.encode()], start + index, start + index + 1))
        for entries, rows in ((audio, example.audio), (vision, example.vision)):
            frames = [row.astype(float) + (offset if row.any() else 0) for row in rows for offset in offsets]
            boundaries = np.linspace(start, end, len(frames) + 1)
            entries += zip(frames, boundaries[:-1], boundaries[1:], strict=True)
    directory.mkdir(exist_ok=True)
    for name, entries_by_video in sequences.items():
        write_csd(directory / f"CMU_MOSI_{name}.csd", entries_by_video)
    return str(directory)
