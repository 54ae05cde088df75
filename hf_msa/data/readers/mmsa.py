"""Reader for MMSA pickles, which are right-padded and either unaligned or aligned to BERT subword tokens."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.common.feature_ops import pool_frames
from hf_msa.common.features import NONVERBAL_MODALITIES, get_valid_frame_mask
from hf_msa.data.feature_validation import clean_clip_features, strip_right_padding
from hf_msa.data.options import SourceOptions
from hf_msa.data.parsing import add_error_location, format_examples, parse_clip_id, parse_number, parse_text
from hf_msa.data.readers.split_dict import SplitRow, iterate_rows
from hf_msa.data.readers.wordpieces import group_subwords_by_word, load_tokenizer
from hf_msa.data.records import ClipRecord, ParsedSource

SEQUENCE_LENGTH_KEYS = [f"{modality}_lengths" for modality in NONVERBAL_MODALITIES]
MAX_TEXT_MISMATCH_PERCENT = 5


def read_mmsa(path: Path, splits: dict[str, dict], options: SourceOptions) -> ParsedSource:
    """Parses an MMSA pickle. Subword-aligned features are pooled to one frame per word.

    Args:
        path: The pickle file, for error messages.
        splits: The columns of each split.
        options: The source options. `feature_rows="frames"` disables the pooling.

    Returns:
        The parsed source, whose clips are parsed lazily.

    Raises:
        InputError: If a required key is missing or the columns differ in length.
    """
    required_keys = ["id", "raw_text", "regression_labels"]
    optional_keys = [*NONVERBAL_MODALITIES, *SEQUENCE_LENGTH_KEYS, "text_bert"]
    rows = list(iterate_rows(path, splits, required_keys, optional_keys))
    notes: list[str] = []
    if rows and _is_subword_aligned(rows[0], options):
        if options.feature_rows != "frames":
            return ParsedSource("MMSA pickle", _parse_aligned_clips(rows, options, notes), aligned=True, notes=notes)
        notes.append("The features are aligned to subword tokens but were read as unaligned frames.")
    return ParsedSource("MMSA pickle", map(_parse_unaligned_clip, rows), notes=notes)


def _is_subword_aligned(row: SplitRow, options: SourceOptions) -> bool:
    if "text_bert" not in row.cells:
        return False
    with add_error_location(row.location):
        frame_counts = {len(frames) for frames in row.parse_features().values()}
        token_count = row.parse_frames("text_bert").shape[1]
    has_lengths = any(key in row.cells for key in SEQUENCE_LENGTH_KEYS)
    return frame_counts == {token_count} and (options.feature_rows == "words" or not has_lengths)


def _parse_padded_clip(row: SplitRow) -> ClipRecord:
    with add_error_location(row.location):
        video_id, clip_id = parse_clip_id(parse_text(row.cells["id"]))
        text = parse_text(row.cells["raw_text"])
        label = parse_number(row.cells["regression_labels"], "label")
        return ClipRecord(row.location, row.split, video_id, clip_id, text, label, row.parse_features())


def _parse_unaligned_clip(row: SplitRow) -> ClipRecord:
    clip = _parse_padded_clip(row)
    with add_error_location(row.location):
        for modality, frames in clip.features.items():
            clip.features[modality] = _strip_padding(frames, row.cells.get(f"{modality}_lengths"))
    return clip


def _strip_padding(frames: np.ndarray, length_cell: object) -> np.ndarray:
    if length_cell is None:
        return strip_right_padding(frames)
    length = int(parse_number(length_cell, "length"))
    if length < 0:
        raise InputError(f"sequence length must be >= 0, got {length}")
    padding_length = max(len(frames) - length, 0)
    # MMSA-FET can also pad on the left.
    if get_valid_frame_mask(frames[length:]).any() and not get_valid_frame_mask(frames[:padding_length]).any():
        return frames[padding_length:]
    return frames[:length]


def _parse_aligned_clips(rows: list[SplitRow], options: SourceOptions, notes: list[str]) -> Iterator[ClipRecord]:
    """Yields clips with one frame per word, and appends to `notes` after the last clip."""
    tokenizer = load_tokenizer(options.piece_tokenizer)
    max_mismatch_count = len(rows) * MAX_TEXT_MISMATCH_PERCENT // 100
    mismatched_ids = []
    truncated_count = 0
    for row in rows:
        clip = _parse_padded_clip(row)
        with add_error_location(row.location):
            token_ids, may_be_truncated = _parse_text_bert(row.parse_frames("text_bert"))
            word_groups = group_subwords_by_word(tokenizer, clip.text, token_ids, may_be_truncated)
            if word_groups is None:
                # The features are aligned to text_bert, so its decoded text replaces a raw_text that differs.
                mismatched_ids.append(clip.id)
                clip.text = tokenizer.decode(token_ids, skip_special_tokens=False)
                word_groups = group_subwords_by_word(tokenizer, clip.text, token_ids, may_be_truncated)
            if word_groups is None or len(mismatched_ids) > max_mismatch_count:
                raise InputError(
                    f"text_bert does not match raw_text tokenized with {options.piece_tokenizer}; set the file's "
                    "tokenizer with --piece_tokenizer, or read it as unaligned with --feature_rows frames"
                )
            if any(len(frames) <= len(token_ids) for frames in clip.features.values()):
                raise InputError(
                    f"features have too few frames for the {len(token_ids)} tokens in text_bert: "
                    f"got {min(map(len, clip.features.values()))}"
                )
        if len(word_groups) < len(clip.text.split()):
            truncated_count += 1
        # Frame 0 corresponds to [CLS].
        clip.features = {modality: frames[1 : len(token_ids) + 1] for modality, frames in clip.features.items()}
        clean_clip_features(clip)
        clip.features = {modality: pool_frames(frames, word_groups) for modality, frames in clip.features.items()}
        yield clip
    if truncated_count:
        notes.append(f"{truncated_count} clips are truncated in the source and have no features for their last words.")
    if mismatched_ids:
        notes.append(f"Text decoded from text_bert, which differs from raw_text: {format_examples(mismatched_ids)}.")


def _parse_text_bert(text_bert: np.ndarray) -> tuple[list[int], bool]:
    """Returns the token ids between [CLS] and [SEP], and whether the sequence has no padding."""
    if len(text_bert) != 3 or not ((text_bert >= 0) & (text_bert < 2**31)).all():
        raise InputError(
            "text_bert must have 3 rows (input ids, attention mask, token type ids) in [0, 2**31), "
            f"got shape {text_bert.shape} with values {text_bert.ravel()[:8].tolist()}..."
        )
    input_ids, attention_mask, _ = text_bert
    return input_ids[attention_mask > 0][1:-1].astype(int).tolist(), bool(attention_mask.all())
