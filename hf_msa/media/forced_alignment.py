"""Forced alignment of a transcript to audio, by Viterbi search over the emissions of a character-level CTC model."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCTC, AutoProcessor

from hf_msa.media.config import SAMPLE_RATE
from hf_msa.media.windows import find_audible_range, pad_to_min_length

SKIP_LOG_PROB_PENALTY = 3.0  # Applied to each frame of speech that is not in the transcript.
# A shorter gap is merged into the preceding word, because CTC emissions mark only the onset of a character.
MIN_WORD_GAP_SECONDS = 0.25
# Indices of the two columns that are appended to the model's emission matrix.
WILDCARD_TOKEN_ID = -2
GAP_TOKEN_ID = -1
_NO_WORD_INDEX = -1


class ForcedAligner:
    """Computes word timestamps with a CTC model.

    Args:
        name: Hub id or local directory of a CTC model with a character vocabulary.
        device: Device on which the model runs.
        **load_kwargs: Passed to `from_pretrained`.
    """

    def __init__(self, name: str, device: torch.device, **load_kwargs: Any) -> None:
        model = AutoModelForCTC.from_pretrained(name, dtype=torch.float32, use_kernels=False, **load_kwargs)
        self.model = model.to(device)
        self.processor = AutoProcessor.from_pretrained(name, **load_kwargs)
        vocabulary = self.processor.tokenizer.get_vocab()
        self.letter_ids = {token.lower(): token_id for token, token_id in vocabulary.items() if token.isalpha()}
        self.blank_id = self.model.config.pad_token_id
        self.delimiter_id = self.processor.tokenizer.word_delimiter_token_id

    def __call__(self, samples: np.ndarray, words: Sequence[str], align_all: bool) -> np.ndarray:
        """Aligns words to a waveform.

        Args:
            samples: Mono waveform at `SAMPLE_RATE`.
            words: The transcript.
            align_all: Whether to align every word. If False, only the prefix of `words` that is spoken is aligned.

        Returns:
            The start and end of each aligned word in seconds, with shape (num_aligned_words, 2).
        """
        audible_range = find_audible_range(samples)
        offset_seconds = audible_range.start / SAMPLE_RATE
        speech = samples[audible_range]
        if words and speech.size:
            emissions = self._compute_emissions(speech)
            spans = find_word_spans(emissions, [self._encode_word(word) for word in words], self.blank_id, align_all)
            if spans is not None:
                times = offset_seconds + spans * (len(speech) / SAMPLE_RATE / len(emissions))
                is_short_gap = times[1:, 0] - times[:-1, 1] < MIN_WORD_GAP_SECONDS
                times[:-1, 1][is_short_gap] = times[1:, 0][is_short_gap]
                return times
        # The audio is silent or has fewer frames than the transcript needs, so space the words uniformly.
        word_count = len(words) if align_all else 0
        duration = (len(speech) or len(samples)) / SAMPLE_RATE
        boundaries = offset_seconds + np.linspace(0, duration, word_count + 1)
        return np.stack([boundaries[:-1], boundaries[1:]], 1)

    @torch.inference_mode()
    def _compute_emissions(self, samples: np.ndarray) -> np.ndarray:
        """Returns log probabilities of shape (num_frames, vocab_size + 2), ending with the wildcard and gap columns."""
        inputs = self.processor(audio=pad_to_min_length(samples), sampling_rate=SAMPLE_RATE, return_tensors="pt")
        log_probs = self.model(**inputs.to(self.model.device)).logits[0].log_softmax(-1).cpu().numpy()
        wildcard = log_probs[:, list(self.letter_ids.values())].max(1)
        gap = np.maximum(log_probs[:, [self.blank_id, self.delimiter_id]].max(1), wildcard - SKIP_LOG_PROB_PENALTY)
        return np.column_stack([log_probs, wildcard, gap])

    def _encode_word(self, word: str) -> list[int]:
        """Returns token ids. Digits and out-of-vocabulary letters map to the wildcard, which matches any letter."""
        characters = filter(str.isalnum, unicodedata.normalize("NFKD", word.lower()))
        return [self.letter_ids.get(character, WILDCARD_TOKEN_ID) for character in characters]


def find_word_spans(
    emissions: np.ndarray, word_token_ids: list[list[int]], blank_id: int, align_all: bool
) -> np.ndarray | None:
    """Finds the frame span of each word on the Viterbi path.

    Args:
        emissions: Log probabilities of shape (num_frames, num_tokens). The last column scores inter-word gaps.
        word_token_ids: The token ids of each word.
        blank_id: Id of the CTC blank token.
        align_all: Whether the path must include every word. If False, it may end after any word.

    Returns:
        Half-open frame ranges of shape (num_aligned_words, 2), or None if no valid path exists.
    """
    state_token_ids = [GAP_TOKEN_ID]
    state_word_indices = [_NO_WORD_INDEX]
    gap_states = [0]
    for word_index, token_ids in enumerate(word_token_ids):
        for token_id in token_ids or [GAP_TOKEN_ID]:
            state_token_ids += [token_id, blank_id]
            state_word_indices += [word_index, _NO_WORD_INDEX]
        state_token_ids[-1] = GAP_TOKEN_ID
        gap_states.append(len(state_token_ids) - 1)
    states = np.array(state_token_ids)
    frame_count = len(emissions)
    if align_all and len(states) > 2 * frame_count + 1:
        return None
    # The path may skip a blank state only between two different letters.
    differs_from_previous = np.r_[False, False, states[2:] != states[:-2]][: len(states)]
    can_skip = differs_from_previous & (np.array(state_word_indices) != _NO_WORD_INDEX)

    path_scores = np.r_[0, np.full(len(states) - 1, -np.inf)]
    backpointers = np.zeros((frame_count, len(states)), np.int8)
    candidates = np.full((3, len(states)), -np.inf)  # Row k holds the scores of advancing by k states.
    for frame, frame_emissions in enumerate(emissions):
        candidates[0] = path_scores
        candidates[1, 1:] = path_scores[:-1]
        candidates[2, 2:] = np.where(can_skip[2:], path_scores[:-2], -np.inf)
        backpointers[frame] = candidates.argmax(0)
        path_scores = candidates.max(0) + frame_emissions[states]

    # The path ends in a gap state or in the last letter before it.
    final_gap_states = gap_states[-1:] if align_all else gap_states
    final_states = [state for gap_state in final_gap_states for state in (gap_state, gap_state - 1) if state >= 0]
    state = max(final_states, key=path_scores.__getitem__)
    if path_scores[state] == -np.inf:
        return None
    spans: dict[int, list[int]] = {}
    for frame in reversed(range(frame_count)):
        word_index = state_word_indices[state]
        if word_index != _NO_WORD_INDEX:
            span = spans.setdefault(word_index, [frame, frame + 1])
            span[0] = frame
        state -= int(backpointers[frame, state])
    return np.array([spans[word_index] for word_index in sorted(spans)], float).reshape(-1, 2)
