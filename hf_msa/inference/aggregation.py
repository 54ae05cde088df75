"""Aggregation of utterance results into the result of a recording and of each speaker."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hf_msa.tasks import Result, Task

EMPTY_INPUT_REASON_PREFIX = "nothing to read"
# Formats mean values, or None for an abstention, as the result of a clip with the given modalities.
ResultBuilder = Callable[[Any, list[str]], Result]


def compute_mean_result(utterances: Sequence[Result], task: Task, build_result: ResultBuilder) -> Result:
    """Computes the duration-weighted mean of the scored utterances.

    Args:
        utterances: At least one utterance result.
        task: The model's task.
        build_result: Formats the mean.

    Returns:
        The result. It has a `reason` and no score if the scored duration is 0, or less than that of unscored speech.
    """
    scored = [utterance for utterance in utterances if utterance["score"] is not None]
    unscored_speech = [
        utterance
        for utterance in utterances
        if utterance["score"] is None and not utterance["reason"].startswith(EMPTY_INPUT_REASON_PREFIX)
    ]
    durations = list(map(_get_duration, scored))
    should_abstain = not scored or sum(map(_get_duration, unscored_speech)) > sum(durations)
    mean_values = None
    if not should_abstain:
        mean_values = np.average([task.get_values(utterance) for utterance in scored], 0, durations).tolist()
    # Calibrate the mean as a single clip with the modalities that are present in every scored utterance.
    common_modalities = [
        modality
        for modality in task.config.modalities
        if scored and all(modality in utterance.get("modalities", ()) for utterance in scored)
    ]
    result = build_result(mean_values, common_modalities)
    result["truncated"] = any(utterance["truncated"] for utterance in utterances)
    if should_abstain:
        result["reason"] = "; ".join(dict.fromkeys(utterance["reason"] for utterance in unscored_speech or utterances))
    return result


def group_by_speaker(utterances: Sequence[Result]) -> dict[str | None, list[Result]]:
    """Groups utterance results.

    Args:
        utterances: The results of one recording, sorted by start.

    Returns:
        The utterances of each speaker, in order of first appearance. Unknown speakers are under None.
    """
    groups = defaultdict(list)
    for utterance in utterances:
        groups[utterance.get("speaker")].append(utterance)
    return dict(groups)


def summarize_speech(utterances: Sequence[Result]) -> Result:
    """Describes when one speaker talks.

    Args:
        utterances: The speaker's results, sorted by start.

    Returns:
        The talk time under `seconds`, in which overlapping utterances count once, `utterance_count`, and the
        `timeline`, which has the `start`, `end`, `label` and `score` of each utterance.
    """
    seconds = previous_end = 0.0
    for utterance in utterances:
        seconds += max(0, utterance["end"] - max(utterance["start"], previous_end))
        previous_end = max(previous_end, utterance["end"])
    timeline = [{key: utterance[key] for key in ("start", "end", "label", "score")} for utterance in utterances]
    return {"seconds": round(seconds, 2), "utterance_count": len(utterances), "timeline": timeline}


def _get_duration(utterance: Result) -> float:
    return utterance["end"] - utterance["start"]
