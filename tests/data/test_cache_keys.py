"""Tests that cache keys are stable. The pinned keys were computed by the release that hashed `repr` output."""

from dataclasses import dataclass, make_dataclass

import pytest

from hf_msa.common.features import FeatureSpec
from hf_msa.data.checksums import compute_cache_key
from hf_msa.data.loading import compute_corpus_checksum
from hf_msa.data.schema import Corpus, CorpusInfo
from hf_msa.media.config import ExtractorSettings


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        (
            CorpusInfo("clips", {"audio": FeatureSpec(74, "covarep"), "vision": FeatureSpec(35)}, aligned=True),
            "2cd2f3f774d5318d2f71e96aa47db62d",
        ),
        (CorpusInfo("clips", label_range=None, label_names=["bad", "good"]), "685e732adc31a0e2c5b3400ab588b0b1"),
    ],
)
def test_corpus_checksum_matches_release(info, expected):
    assert compute_corpus_checksum(Corpus(None, info)) == expected


@pytest.mark.parametrize(
    ("base_class", "arguments"), [(ExtractorSettings, ()), (FeatureSpec, (74, "covarep")), (CorpusInfo, ("clips",))]
)
def test_cache_key_ignores_class_name_and_repr(base_class, arguments):
    @dataclass(frozen=True, repr=False)
    class Renamed(base_class):
        def __repr__(self):
            return "custom"

    assert compute_cache_key({"key": [Renamed(*arguments)]}) == compute_cache_key({"key": [base_class(*arguments)]})


def test_cache_key_distinguishes_values_and_containers():
    options_class = make_dataclass("Options", ["size"])
    values = [1, "1", [1], (1,), {"size": 1}, options_class(1), options_class(2), FeatureSpec(1), FeatureSpec(1, "a")]
    assert len({compute_cache_key(value) for value in values}) == len(values)
