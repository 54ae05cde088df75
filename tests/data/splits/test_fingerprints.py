"""Tests for fingerprint matching under feature rounding and text encoding differences."""

import hashlib
import unicodedata

import numpy as np
import pytest
import torch
from datasets import Dataset

from hf_msa.checkpoints.provenance import load_provenance
from hf_msa.common.errors import InputError
from hf_msa.common.features import FeatureSpec
from hf_msa.data.schema import CorpusInfo, build_features
from hf_msa.data.splits.leakage import compute_fingerprints, find_overlap

CLIP_COUNT = 40
ROUNDING_FUNCTIONS = {
    "one ulp": lambda frames: np.nextafter(frames, np.float32(np.inf)),
    "float16": lambda frames: frames.astype(np.float16),
    "bfloat16": lambda frames: torch.tensor(frames).bfloat16().float().numpy(),
    "3 decimals": lambda frames: frames.round(3),
    "3 significant digits": np.vectorize(lambda value: float(f"{value:.3g}")),
    "other cpu": lambda frames: frames + np.random.default_rng(1).normal(scale=1e-4, size=frames.shape),
}


def generate_frames(seed, shape=(5, 6), scale=None):
    """Generates random features. The default column scales range from 200 to 0.05, like pitch and voicing."""
    if scale is None:
        scale = np.geomspace(200, 0.05, shape[1])
    return (np.random.default_rng(seed).normal(1, 0.2, (CLIP_COUNT, *shape)) * scale).astype(np.float32)


def fingerprint_clips(texts, frames=None, video_prefix=None):
    ids = list(map(str, range(len(texts))))
    rows = {"id": ids, "video_id": [f"{video_prefix or ''}{id_}" for id_ in ids], "clip_id": ids, "text": texts}
    feature_specs = {}
    if frames is not None:
        feature_specs["audio"] = FeatureSpec(frames.shape[2])
        rows["audio_features"] = list(frames)
    info = CorpusInfo("clips", feature_specs, label_range=None)
    return compute_fingerprints([Dataset.from_dict(rows, features=build_features(info))])


def load_legacy_fingerprints(directory, texts, frames):
    """Writes seen_clips.npy in the layout of format 2 checkpoints and loads it."""

    def hash_bytes(data):
        return int.from_bytes(hashlib.sha256(data).digest()[:8])

    rows = [
        [hash_bytes(text.casefold().encode()), 0, hash_bytes(hashlib.sha1(values, usedforsecurity=False).digest()), 0]
        for text, values in zip(texts, frames, strict=True)
    ]
    np.save(directory / "seen_clips.npy", np.array(rows, np.uint64))
    return load_provenance(str(directory)).training_fingerprints


@pytest.mark.parametrize("rounding", ROUNDING_FUNCTIONS)
@pytest.mark.parametrize("shape", [(1, 4), (30, 16)])
def test_overlap_matches_rounded_duplicates_but_not_equal_text_alone(rounding, shape):
    texts = ["kids are talking"] * CLIP_COUNT
    frames = generate_frames(0, shape)
    candidates = ROUNDING_FUNCTIONS[rounding](np.concatenate([frames, generate_frames(1, shape)]))
    is_match = find_overlap(fingerprint_clips(texts * 2, candidates), fingerprint_clips(texts, frames))
    assert is_match.tolist() == [True] * CLIP_COUNT + [False] * CLIP_COUNT


@pytest.mark.parametrize("scale", [1e-6, np.array([1e6, 1e6, 1, 1, 1, 1])])
def test_small_magnitude_features_distinguish_clips(scale):
    texts = [""] * CLIP_COUNT
    frames = generate_frames(0, scale=scale)
    other_frames = generate_frames(1, scale=scale)
    other_frames[..., :2] = frames[..., :2]
    assert not find_overlap(fingerprint_clips(texts, other_frames), fingerprint_clips(texts, frames)).any()


def test_features_identify_duplicates_in_renamed_videos():
    texts = ["kids are talking"] * CLIP_COUNT
    frames = generate_frames(0)
    assert find_overlap(fingerprint_clips(texts, frames, "copy"), fingerprint_clips(texts, frames, "actor")).all()


def test_text_matching_normalizes_mojibake_and_unicode_forms():
    text = "the café isn\N{RIGHT SINGLE QUOTATION MARK}t good"
    duplicates = [text.encode().decode("cp1252"), "the café isn\x92t good", unicodedata.normalize("NFD", text)]
    is_match = find_overlap(fingerprint_clips([*duplicates, "the café is good"]), fingerprint_clips([text]))
    assert is_match.tolist() == [True, True, True, False]


def test_nan_values_match_zeros_in_current_and_legacy_fingerprints(tmp_path):
    texts = ["isn\x92t good"] * CLIP_COUNT
    frames = generate_frames(0)
    frames[:, 0, 0] = 0
    candidates = fingerprint_clips(texts * 2, np.concatenate([np.where(frames, frames, np.nan), generate_frames(1)]))
    for references in (fingerprint_clips(texts, frames), load_legacy_fingerprints(tmp_path, texts, frames)):
        assert find_overlap(candidates, references).tolist() == [True] * CLIP_COUNT + [False] * CLIP_COUNT


def test_legacy_fingerprints_match_rounded_duplicates_with_unique_texts(tmp_path):
    texts = [f"sentence {index}" for index in range(CLIP_COUNT)]
    frames = generate_frames(0)
    references = load_legacy_fingerprints(tmp_path, texts[:30], frames[:30])
    is_match = find_overlap(fingerprint_clips(texts, frames.astype(np.float16)), references)
    assert is_match.tolist() == [True] * 30 + [False] * 10


def test_fingerprint_file_with_unknown_layout_is_rejected(tmp_path):
    np.save(tmp_path / "seen_clips.npy", np.zeros(3))
    with pytest.raises(InputError, match=r"seen_clips\.npy is corrupt"):
        load_provenance(str(tmp_path))


def test_stored_sketch_is_stable_across_releases():
    """Checkpoints store sketches, so changing the projection would silently disable leakage detection for them."""
    frames = np.arange(1, 33, dtype=np.float32).reshape(1, 2, 16)
    signs = np.where(np.array(list(hashlib.shake_128(b"hf_msa").digest(32))) < 128, 1, -1).reshape(2, 16)
    expected = (signs * (1 + np.log(frames[0]))).sum(0)
    assert fingerprint_clips([""], frames)["sketches"][0, 0] == pytest.approx(expected, abs=1e-5)
