"""Attributes a prediction to words and modalities by ablation."""

import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby, pairwise
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.image import imsave

from hf_msa.common.errors import MediaError
from hf_msa.common.features import clean_frames, get_column_modality, get_valid_frame_mask
from hf_msa.core.capabilities import SupportsFrameAttention, SupportsKeyPhrases
from hf_msa.core.processor import Clip
from hf_msa.evaluation.modality_masking import mask_modalities
from hf_msa.inference.media_clips import UTTERANCE_KEYS
from hf_msa.inference.pipeline import MSAPipeline
from hf_msa.media.decoding import MediaFile
from hf_msa.reporting.explanation import Explanation, RecordingExplanation

# Each ablation costs one forward pass, so the words of a longer clip are ablated in groups.
MAX_WORD_ABLATIONS = 48
MAX_ATTENTION_COLUMNS = 100
MAX_KEY_PHRASES = 8

# The index of a whitespace-separated word, and either that word or one of its characters.
type TextUnit = tuple[int, str]


def explain_media(pipeline: MSAPipeline, path: Path, text: str | None = None) -> Explanation:
    """Explains the prediction for a media file.

    Args:
        pipeline: A pipeline that supports media input.
        path: A video or audio file.
        text: The transcript. None uses a sidecar transcript or ASR.

    Returns:
        The explanation of the strongest utterance, with the timeline of the file in `recording`.
    """
    *_, explanation = explain_incrementally(pipeline, path, text)
    assert isinstance(explanation, Explanation)
    return explanation


def explain_incrementally(pipeline: MSAPipeline, path: Path, text: str | None = None) -> Iterator[float | Explanation]:
    """Explains the prediction for a media file, and reports progress.

    Args:
        pipeline: A pipeline that supports media input.
        path: A video or audio file.
        text: The transcript. None uses a sidecar transcript or ASR.

    Yields:
        The latest end time in seconds of the processed utterances, and finally the result of `explain_media`.
    """
    task = pipeline.model.task
    neutral_score = sum(task.scale or (0, 0)) / 2
    # The attribution of a model's only modality is not displayed, so it is not computed.
    ablated_modalities = pipeline.model.config.modalities if len(pipeline.model.config.modalities) > 1 else []
    timeline: list[dict[str, Any]] = []
    strongest_clip = None
    strongest_row = None
    max_distance = -1.0
    processed_seconds = 0.0
    for clip in pipeline.extract_clips({"media": path, "text": text}):
        row = {key: clip[key] for key in UTTERANCE_KEYS if key in clip} | pipeline(clip)
        if row["score"] is not None:
            values = _get_values(pipeline, row)
            row["effects"] = _compute_modality_effects(pipeline, clip, values, ablated_modalities)
            distance = abs(row["score"] - neutral_score)
            if distance > max_distance:
                max_distance = distance
                strongest_clip = clip
                strongest_row = row
        timeline.append(row)
        processed_seconds = max(processed_seconds, clip["end"])  # The utterances of two speakers can overlap.
        yield processed_seconds

    file_result = pipeline.aggregate_utterances(timeline)
    if strongest_clip is None:
        explanation = _explain_abstention(pipeline, file_result)
    else:
        explanation = explain_clip(pipeline, strongest_clip)

    # The timeline plots one output: the regression score, or the probability of the file's top class.
    output_index = 0 if file_result["score"] is None else task.select_output(task.get_values(file_result))
    for row in timeline:
        if row["score"] is not None:
            row["score"] = task.get_values(row)[output_index]
            row["effects"] = _select_output(row["effects"], output_index)

    duration_seconds, has_video = probe_media(path)
    explanation.recording = RecordingExplanation(
        duration_seconds=duration_seconds,
        has_video=has_video,
        score=file_result["score"],
        reason=file_result.get("reason"),
        notes=file_result.get("notes", []),
        timeline=timeline,
        strongest_utterance=strongest_row,
        probabilities=file_result.get("probabilities"),
        uncertainty=_get_uncertainty(pipeline, file_result),
        speakers=file_result["speakers"],
        poster=_encode_poster(path, strongest_row["start"] if strongest_row else 0) if has_video else None,
    )
    explanation.polarity = file_result["label"] if task.scale else None
    yield explanation


def probe_media(path: Path) -> tuple[float, bool]:
    """Reads the container metadata of a media file.

    Args:
        path: A video or audio file.

    Returns:
        The duration in seconds, and whether the file has a video stream.
    """
    with MediaFile(path) as media:
        return media.duration, bool(media.video)


@torch.inference_mode()
def explain_clip(pipeline: MSAPipeline, clip: Clip) -> Explanation:
    """Explains the prediction for one clip. For a classifier, the probability of the top class is explained.

    Args:
        pipeline: The inference pipeline.
        clip: The text and features of the clip, and optionally its label.

    Returns:
        The word and modality attributions, and the key phrases and attention maps if the model provides them.
    """
    model = pipeline.model
    task = model.task
    result = pipeline(clip, subsets=pipeline.has_subsets)
    if result["score"] is None:
        return _explain_abstention(pipeline, result)

    units = _split_units(pipeline, clip)
    values = _get_values(pipeline, result)
    output_index = task.select_output(task.get_values(result))
    inputs = pipeline.processor.pad(pipeline.processor.tokenize([clip])).to(pipeline.device)
    effects = _select_output(_compute_modality_effects(pipeline, clip, values, model.config.modalities), output_index)
    present_modalities = {modality for modality, effect in effects.items() if effect is not None}
    explanation = Explanation(
        model=model.config.model_type.upper(),
        label_range=task.scale,
        score=result["score"],
        probabilities=result.get("probabilities"),
        label=None if clip.get("label") is None else task.format_explained_label(clip["label"]),
        uncertainty=_get_uncertainty(pipeline, result),
        truncated=result["truncated"],
        modalities=effects,
        polarity=result["label"] if task.scale else None,
    )
    if "text" in model.config.modalities:
        explanation.words = _compute_word_effects(pipeline, clip, units, values, output_index)
    for subset, prediction in result.get("subsets", {}).items():
        if present_modalities >= set(subset.split("+")):
            is_by_name = isinstance(prediction, dict)
            explanation.subsets[subset] = prediction[task.names[output_index]] if is_by_name else prediction
    if isinstance(model, SupportsKeyPhrases):
        explanation.phrases_caption = model.about_phrases
        for span, note, logits in model.key_phrases(MAX_KEY_PHRASES, **inputs):
            score = task.activate_logits(logits)[output_index].item()
            explanation.phrases.append({"text": _join_units(units[slice(*span)]), "note": note, "score": score})
    if isinstance(model, SupportsFrameAttention):
        token_attention = {
            modality: weights[0]
            for modality, weights in model.frame_attention(**inputs).items()
            if modality in present_modalities
        }
        explanation.attention = _pool_attention_by_word(pipeline, clip, token_attention)
    return explanation


def _encode_poster(path: Path, time: float) -> bytes | None:
    """Returns the video frame at `time` as JPEG, or None if it cannot be decoded."""
    with suppress(MediaError), MediaFile(path) as media:
        for image in media.read_video_frames([time]):
            buffer = io.BytesIO()
            imsave(buffer, image, format="jpeg")
            return buffer.getvalue()
    return None


def _split_units(pipeline: MSAPipeline, clip: Clip) -> list[TextUnit]:
    words = pipeline.processor.split_text(clip.get("text"))
    return [(index, unit) for index, units in enumerate(words) for unit in units]


def _join_units(units: list[TextUnit]) -> str:
    return " ".join("".join(unit for _, unit in word) for _, word in groupby(units, itemgetter(0)))


def _explain_abstention(pipeline: MSAPipeline, result: dict[str, Any]) -> Explanation:
    model = pipeline.model
    return Explanation(model.config.model_type.upper(), model.task.scale, score=None, reason=result["reason"])


def _get_uncertainty(pipeline: MSAPipeline, result: dict[str, Any]) -> dict[str, Any]:
    return {key: result[key] for key in pipeline.model.task.uncertainty_keys if result.get(key) is not None}


def _get_values(pipeline: MSAPipeline, result: dict[str, Any]) -> np.ndarray:
    return np.array(pipeline.model.task.get_values(result))


def _select_output(effects: dict[str, Any], output_index: int) -> dict[str, float | None]:
    return {modality: None if effect is None else float(effect[output_index]) for modality, effect in effects.items()}


def _compute_modality_effects(
    pipeline: MSAPipeline, clip: Clip, values: np.ndarray, modalities: Sequence[str]
) -> dict[str, np.ndarray | None]:
    """Returns `values` minus the outputs with each modality masked, or None for a modality absent from `clip`."""
    present_modalities = [modality for modality in modalities if _has_modality(clip, modality)]
    ablated_clips = [mask_modalities(clip, [modality], pipeline.processor.align) for modality in present_modalities]
    effects: dict[str, np.ndarray | None] = dict.fromkeys(modalities)
    for modality, result in zip(present_modalities, pipeline.stream(ablated_clips, abstain=False), strict=True):
        effects[modality] = values - _get_values(pipeline, result)
    return effects


def _has_modality(clip: Clip, modality: str) -> bool:
    if modality == "text":
        return bool((clip.get("text") or "").strip())
    frames = clip.get(f"{modality}_features")
    return frames is not None and bool(get_valid_frame_mask(clean_frames(frames)[0]).any())


def _compute_word_effects(
    pipeline: MSAPipeline, clip: Clip, units: list[TextUnit], values: np.ndarray, output_index: int
) -> list[tuple[str, float]]:
    """Returns each group of words with the decrease in output `output_index` when that group is removed."""
    group_count = min(len(units), MAX_WORD_ABLATIONS)
    spans = list(pairwise(np.linspace(0, len(units), group_count + 1).round().astype(int)))
    ablated_clips = [_remove_units(clip, units, start, end, pipeline.processor.align) for start, end in spans]
    effects = []
    for (start, end), result in zip(spans, pipeline.stream(ablated_clips, abstain=False), strict=True):
        difference = values - _get_values(pipeline, result)
        effects.append((_join_units(units[start:end]), float(difference[output_index])))
    return effects


def _remove_units(clip: Clip, units: list[TextUnit], start: int, end: int, align: str | None) -> Clip:
    """Returns `clip` without `units[start:end]`, and without the word-aligned frames of fully removed words."""
    remaining_units = units[:start] + units[end:]
    ablated_clip = {**clip, "text": _join_units(remaining_units)}
    if align == "words":
        removed_indices = {index for index, _ in units[start:end]} - {index for index, _ in remaining_units}
        for key in filter(get_column_modality, clip):
            if clip.get(key) is not None:
                frame_indices = [index for index in removed_indices if index < len(clip[key])]
                ablated_clip[key] = np.delete(clip[key], frame_indices, axis=0)
    return ablated_clip


def _pool_attention_by_word(
    pipeline: MSAPipeline, clip: Clip, token_attention: dict[str, torch.Tensor]
) -> dict[str, list[tuple]]:
    """Averages each `(tokens, frames)` attention map over the tokens of each word."""
    units = _split_units(pipeline, clip)
    token_word_indices = torch.tensor(pipeline.processor.get_token_word_indices(clip))
    word_attention = {}
    for modality, weights in token_attention.items():
        column_count = min(weights.shape[1], MAX_ATTENTION_COLUMNS)
        weights = torch.nn.functional.adaptive_avg_pool1d(weights.float().cpu(), column_count)
        rows = []
        for index, (_, word) in enumerate(units):
            word_weights = weights[token_word_indices == index]
            if len(word_weights):
                rows.append((word, word_weights.mean(0).tolist()))
        if rows:
            word_attention[modality] = rows
    return word_attention
