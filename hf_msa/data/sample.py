"""The built-in synthetic dataset, in which text, audio and vision each contribute one third of the label."""

import numpy as np
from datasets import Dataset, DatasetDict

from hf_msa.common.features import FeatureSpec
from hf_msa.data.schema import Corpus, CorpusInfo, build_features

SAMPLE_INFO = CorpusInfo(
    name="built-in sample (synthetic)",
    features={"audio": FeatureSpec(6, "synthetic"), "vision": FeatureSpec(8, "synthetic")},
    aligned=True,
    synthetic=True,
)
DEFAULT_SPLIT_SIZES = {"train": 640, "validation": 128, "test": 128}
CLIPS_PER_VIDEO = 8
MISSING_MODALITY_PROBABILITY = 0.04

SENTENCE_PREFIXES = ("", "honestly", "i think", "to be fair", "if you ask me")
SENTENCE_SUBJECTS = ("the film", "the plot", "the acting", "this soundtrack", "the ending", "her latest movie")
ADJECTIVE_POLARITIES = {
    "terrible": -1,
    "awful": -1,
    "boring": -0.5,
    "weak": -0.5,
    "average": 0,
    "nice": 0.5,
    "good": 0.5,
    "wonderful": 1,
    "excellent": 1,
}


def make_sample(split_sizes: dict[str, int] = DEFAULT_SPLIT_SIZES) -> Corpus:
    """Generates the synthetic dataset from a fixed seed.

    Args:
        split_sizes: The number of clips, by split name.

    Returns:
        A word-aligned corpus with regression labels from -3 to 3.
    """
    rng = np.random.default_rng(0)
    splits = DatasetDict()
    for split, clip_count in split_sizes.items():
        clips = [_generate_clip(rng, split, index) for index in range(clip_count)]
        splits[split] = Dataset.from_list(clips, features=build_features(SAMPLE_INFO))
    return Corpus(splits, SAMPLE_INFO)


def _generate_clip(rng: np.random.Generator, split: str, index: int) -> dict[str, object]:
    adjective = str(rng.choice(list(ADJECTIVE_POLARITIES)))
    text = f"{rng.choice(SENTENCE_PREFIXES)} {rng.choice(SENTENCE_SUBJECTS)} was {adjective}".strip()
    video_id = f"synthetic-{split}-{index // CLIPS_PER_VIDEO}"
    clip_id = str(index % CLIPS_PER_VIDEO + 1)
    clip: dict[str, object] = {"id": f"{video_id}$_${clip_id}", "video_id": video_id, "clip_id": clip_id}
    label = ADJECTIVE_POLARITIES[adjective]
    for modality, spec in SAMPLE_INFO.features.items():
        modality_sentiment = rng.uniform(-1, 1)
        label += modality_sentiment
        frames = rng.normal(scale=0.4, size=(len(text.split()), spec.width))
        frames[:, :2] += modality_sentiment
        # Real feature dimensions differ in scale by orders of magnitude, such as pitch in Hz and voicing in [0, 1].
        frames = (frames + 2) * np.geomspace(100, 0.1, spec.width)
        is_missing = rng.random() < MISSING_MODALITY_PROBABILITY
        clip[f"{modality}_features"] = frames[:0] if is_missing else frames
    return clip | {"text": text, "label": label}
