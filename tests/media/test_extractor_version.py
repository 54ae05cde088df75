"""Compatibility of checkpoints across extractor versions."""

import pytest
from factories import read_csv
from released import extract_release, upload_media_models

from hf_msa.cli import main
from hf_msa.common.errors import InputError
from hf_msa.media import config


def test_later_release_scores_version_1_checkpoint(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(config, "EXTRACTOR_VERSION", config.EXTRACTOR_VERSION + 1)
    monkeypatch.setattr(hub, "repos", {})
    monkeypatch.chdir(extract_release(tmp_path))
    upload_media_models(tmp_path)
    main(["predict", "media", "raw/label.csv", "--output", "scores.csv"])
    scores, expected = (
        [float(row["prediction"]) for row in read_csv(tmp_path / name)] for name in ("scores.csv", "expected/media.csv")
    )
    assert scores == pytest.approx(expected, abs=1e-4)


def test_newer_version_is_rejected():
    with pytest.raises(InputError, match="upgrade hf_msa"):
        config.ExtractorSettings(version=config.EXTRACTOR_VERSION + 1)


def test_feature_kinds_differ_between_versions(monkeypatch):
    monkeypatch.setattr(config, "EXTRACTOR_VERSION", 2)
    first, second = (config.ExtractorSettings(version=version).kinds for version in (1, 2))
    assert first["audio"] == "whisper-small (depth 0.4, 10 Hz)"
    assert not set(first.values()) & set(second.values())
