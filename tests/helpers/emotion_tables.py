"""Writes small synthetic tables with speakers, several label columns, metadata and a fourth modality."""

import json

import numpy as np

ADJECTIVES = {"good": ("happy", 2), "awful": ("anger", -2), "weak": ("sad", -1)}


def make_rows(count=48, seed=0):
    """Generates clips whose `valence` follows the text, and whose `arousal` follows `gaze_features`.

    Args:
        count: The number of clips. Each of 8 speakers has two videos.
        seed: The random seed.

    Returns:
        One dict per clip. Speaker 6 is the validation split, and speaker 7 the test split.
    """
    rng = np.random.default_rng(seed)
    rows = []
    for index in range(count):
        speaker = index % 8
        adjective = list(ADJECTIVES)[index // 8 % 3]
        emotion, valence = ADJECTIVES[adjective]
        arousal = round(float(rng.uniform(-3, 3)), 2)
        rows.append(
            {
                "video_id": f"v{seed}-{index % 16}",
                "speaker": f"s{speaker}",
                "sex": "female" if index // 8 % 2 else "male",
                "text": f"the film was {adjective}",
                "emotion": emotion,
                "valence": valence,
                "arousal": arousal,
                "gaze_features": rng.normal(arousal, 0.1, (2 + index % 4, 3)).tolist(),
                "split": {6: "validation", 7: "test"}.get(speaker, "train"),
            }
        )
    return rows


def write_rows(path, rows):
    """Writes JSON Lines.

    Args:
        path: The output file.
        rows: The rows.

    Returns:
        `path`.
    """
    path.write_text("\n".join(map(json.dumps, rows)))
    return path
