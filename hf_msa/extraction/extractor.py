"""The extraction models, and the features and word timestamps of one clip. Shared by training and inference."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np
import torch

from hf_msa.acceleration.patching import patch_cpu_kernels
from hf_msa.common.feature_ops import pool_frames
from hf_msa.common.locks import get_lock
from hf_msa.common.raw_inputs import WAVEFORM_FRAME_SAMPLES
from hf_msa.encoders.audio import AudioEncoder
from hf_msa.encoders.vision import VisionEncoder
from hf_msa.extraction.model_loading import translate_load_errors
from hf_msa.extraction.raw_inputs import FaceCropper, read_waveform_frames
from hf_msa.media.asr import Transcriber
from hf_msa.media.config import SAMPLE_RATE, ExtractorSettings
from hf_msa.media.decoding import MediaFile, resolve_time_range
from hf_msa.media.forced_alignment import ForcedAligner
from hf_msa.media.subtitles import TimedText
from hf_msa.media.windows import AudioWindow, find_audible_range, iterate_windows

MAX_WORDS_PER_WINDOW = 160  # Exceeds the word count of one audio window at any speaking rate.


class Extractor:
    """Holds the extraction models, each of which is loaded on first use. Threads can share an instance.

    Args:
        settings: The models and frame rates.
        device: Device on which the encoders and the aligner run. VAD and ASR run on CPU.
        languages: Codes of the supported languages. If empty, every language is supported.

    Attributes:
        worker_count: The number of threads for decoding, VAD and ASR, which equals torch's thread count.
        transcript_checks: Whether a transcript contradicts its recording, for recently checked pairs.
    """

    def __init__(self, settings: ExtractorSettings, device: torch.device, languages: Sequence[str] = ()) -> None:
        self.settings = settings
        self.device = device
        self.languages = languages
        self.worker_count = torch.get_num_threads()
        self.transcript_checks: dict[tuple, bool] = {}
        self._kernel_patches = ExitStack()
        self._transcriber: Transcriber | None = None

    @cached_property
    def audio_encoder(self) -> AudioEncoder:
        return self._load_component(AudioEncoder, self.settings.audio_encoder, self.settings.audio_depth)

    @cached_property
    def vision_encoder(self) -> VisionEncoder | FaceCropper:
        if "vision" in self.settings.raw_modalities:
            return FaceCropper(self.settings.crop_size)
        return self._load_component(VisionEncoder, self.settings.vision_encoder, self.settings.crop_size)

    @cached_property
    def aligner(self) -> ForcedAligner:
        return self._load_component(ForcedAligner, self.settings.aligner)

    @property
    def transcriber(self) -> Transcriber:
        name = self.settings.transcriber
        with get_lock(self), translate_load_errors(name):
            if self._transcriber is None:
                self._transcriber = Transcriber(
                    name, self.languages, self.worker_count, self.settings.revisions.get(name)
                )
            return self._transcriber

    def get_feature_dim(self, modality: str) -> int:
        """Returns the feature dimension of a modality, loading its encoder if necessary.

        Args:
            modality: "audio" or "vision".

        Returns:
            The size of one feature vector.
        """
        if modality == "audio" and modality in self.settings.raw_modalities:
            return WAVEFORM_FRAME_SAMPLES
        encoder = self.audio_encoder if modality == "audio" else self.vision_encoder
        return encoder.width

    def extract_clip(
        self,
        media: MediaFile,
        text: str,
        start: float | None = None,
        end: float | None = None,
        channel: int | None = None,
    ) -> dict[str, Any]:
        """Extracts the features of a time range.

        Args:
            media: The open file.
            text: The transcript of the range.
            start: Start time in seconds, or None for the start of the file.
            end: End time in seconds, or None for the end of the file.
            channel: The audio channel for a waveform input, or None for the downmix. Extracted features always use
                the downmix, so that they depend only on the time range, as in released checkpoints.

        Returns:
            A dict with `text`, `start` and `end`, and `audio_features` and `vision_features` for the enabled encoders.
            Features have shape (num_frames, feature_dim), or are None if the file has no such stream.

        Raises:
            MediaError: If the file cannot be read, or the time range is invalid.
        """
        start, end = resolve_time_range(media, start or 0.0, end)
        clip: dict[str, Any] = {"text": text, "start": start, "end": end}
        words = None
        with get_lock(self):  # Model loading and the face detector are not thread-safe.
            if self.settings.word_rows and self.settings.kinds:
                words = self.align_words(media, text.split(), start, end)
            for modality in self.settings.kinds:
                if modality == "audio":
                    frames = self._extract_audio_features(media, start, end, channel)
                else:
                    frames = self._extract_vision_features(media, start, end)
                if self.settings.word_rows and frames is not None:
                    frames = _pool_frames_by_word(frames, words or [TimedText("", start, end)], start, end)
                clip[f"{modality}_features"] = frames
        return clip

    def align_words(self, media: MediaFile, words: Sequence[str], start: float, end: float) -> list[TimedText]:
        """Computes word timestamps by forced alignment, one audio window at a time.

        Args:
            media: The open file. If it has no audio, the words are spaced uniformly.
            words: The transcript of the time range.
            start: Start time in seconds.
            end: End time in seconds.

        Returns:
            Each word with its timestamps.
        """
        if not media.audio or not words:
            boundaries = np.linspace(start, end, len(words) + 1).tolist()
            return list(map(TimedText, words, boundaries, boundaries[1:]))
        aligned_words: list[TimedText] = []
        for window in iterate_windows(media, start, end):
            first_index = len(aligned_words)
            if window.is_last:
                _report_excess_words(media, window, len(words) - first_index)
            window_words = words[first_index : None if window.is_last else first_index + MAX_WORDS_PER_WINDOW]
            if not window_words:
                break
            with get_lock(self):
                times = window.start + self.aligner(window.samples, window_words, window.is_last)
            aligned_words += [TimedText(word, *span) for word, span in zip(window_words, times.tolist(), strict=False)]
        return aligned_words

    def _extract_audio_features(
        self, media: MediaFile, start: float, end: float, channel: int | None
    ) -> np.ndarray | None:
        if not media.audio:
            return None
        if "audio" in self.settings.raw_modalities:
            return read_waveform_frames(media, start, end, channel)
        frames_per_sample = self.settings.audio_rate / SAMPLE_RATE
        window_features = []
        for window in iterate_windows(media, start, end):
            frame_count = max(1, round(len(window.samples) * frames_per_sample))
            window_features.append(self.audio_encoder(window.samples, frame_count))
        return np.concatenate(window_features)

    def _extract_vision_features(self, media: MediaFile, start: float, end: float) -> np.ndarray | None:
        if not media.video:
            return None
        frame_count = max(1, round((end - start) * self.settings.vision_rate))
        times = [start + (end - start) * (index + 0.5) / frame_count for index in range(frame_count)]
        return self.vision_encoder(media.read_video_frames(times))

    def _load_component(self, component_class: type, name: str | None, *args: Any) -> Any:
        revision = self.settings.revisions.get(name or "")
        with translate_load_errors(name):
            component = component_class(name, *args, self.device, revision=revision, trust_remote_code=False)
        # The model is private to this extractor, so the patch stays active for the extractor's lifetime.
        self._kernel_patches.enter_context(patch_cpu_kernels(component.model))
        return component


def _report_excess_words(media: MediaFile, last_window: AudioWindow, word_count: int) -> None:
    """Adds a note if `word_count` unaligned words cannot fit in `last_window`."""
    is_audible = last_window.samples[find_audible_range(last_window.samples)].size > 0
    max_word_count = MAX_WORDS_PER_WINDOW if is_audible else 0
    if word_count > max_word_count:
        media.add_note(
            f"the transcript does not match the speech: its last {word_count:,} words could not be aligned to the audio"
        )


def _pool_frames_by_word(frames: np.ndarray, words: Sequence[TimedText], start: float, end: float) -> np.ndarray:
    """Mean-pools the frames that overlap each word. Every word uses at least one frame."""
    frame_rate = len(frames) / (end - start)
    frame_indices = np.arange(len(frames))
    word_frame_indices = []
    for word in words:
        start_frame = min(max(0, math.floor((word.start - start) * frame_rate)), len(frames) - 1)
        end_frame = max(start_frame + 1, math.ceil((word.end - start) * frame_rate))
        word_frame_indices.append(frame_indices[start_frame:end_frame])
    return pool_frames(frames, word_frame_indices)
