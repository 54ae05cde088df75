"""Deduplication of rolling (roll-up) captions."""

from itertools import groupby, pairwise

from hf_msa.media.subtitles import Cue, CueLine

MAX_ROLLING_GAP_SECONDS = 1.0  # A rolling caption starts within this time of the end of the previous cue.
MAX_OVERLAP_WORDS = 60


def deduplicate_rolling_captions(cues: list[Cue], has_word_tags: bool) -> list[Cue]:
    """Removes the words that live and automatic captions repeat from the previous cue.

    Speakers also repeat words, so an overlap is removed only if the file has WebVTT `<c>` word tags
    (`has_word_tags`), or if a cue within two positions is classified as a rolling caption.

    Args:
        cues: The cues in chronological order.
        has_word_tags: Whether the file has `<c>` tags.

    Returns:
        The cues that have new words, with only those words.
    """
    cues = [cue for cue, _ in groupby(cues) if cue.lines]
    overlap_counts = []
    is_rolling = []
    for previous, cue in pairwise(cues):
        can_overlap = has_word_tags or cue.start - previous.end < MAX_ROLLING_GAP_SECONDS
        is_same_speaker = cue.lines[0].speaker in {line.speaker for line in previous.lines}
        overlap_count = _count_overlapping_words(previous, cue) if can_overlap and is_same_speaker else 0
        overlap_counts.append(overlap_count)
        is_rolling.append(has_word_tags or _is_rolling_caption(previous, cue, overlap_count))
    deduplicated = cues[:1]
    for index, cue in enumerate(cues[1:]):
        is_near_rolling_cue = any(is_rolling[max(0, index - 2) : index + 3])
        lines = _drop_leading_words(cue.lines, overlap_counts[index] if is_near_rolling_cue else 0)
        if lines:
            deduplicated.append(cue._replace(lines=lines))
        elif not has_word_tags:
            deduplicated[-1] = deduplicated[-1]._replace(end=max(cue.end, deduplicated[-1].end))
    return deduplicated


def _normalize_words(lines: list[CueLine]) -> list[str]:
    return [word.strip(".,?!").casefold() for line in lines for word in line.text.split()]


def _count_overlapping_words(previous: Cue, cue: Cue) -> int:
    """Returns the length of the longest prefix of `cue` that is a suffix of `previous`."""
    previous_words = _normalize_words(previous.lines)
    words = _normalize_words(cue.lines)
    # A one-word overlap counts only if that word is the entire last line of `previous`.
    min_count = min(2, len(previous.lines[-1].text.split()))
    max_count = min(len(previous_words), len(words), MAX_OVERLAP_WORDS)
    for count in range(max_count, min_count - 1, -1):
        if previous_words[-count:] == words[:count]:
            return count
    return 0


def _is_rolling_caption(previous: Cue, cue: Cue, overlap_count: int) -> bool:
    if overlap_count == len(_normalize_words(cue.lines)):
        return cue.has_markup and overlap_count > 1
    repeats_last_line = len(cue.lines) > 1 and previous.lines[-1] == cue.lines[0]
    return overlap_count >= 3 or (overlap_count > 0 and repeats_last_line)


def _drop_leading_words(lines: list[CueLine], word_count: int) -> list[CueLine]:
    remaining_lines = []
    for line in lines:
        words = line.text.split()
        remaining_lines.append(line._replace(text=" ".join(words[max(word_count, 0) :])))
        word_count -= len(words)
    return [line for line in remaining_lines if line.text]
