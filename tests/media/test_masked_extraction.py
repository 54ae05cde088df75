"""Raw media yield no features for masked modalities."""

from factories import load_pipeline

from hf_msa.data.options import DEFAULT_OPTIONS
from hf_msa.evaluation.data import load_corpus_for_pipeline


def test_only_unmasked_modalities_are_extracted(media_runs, raw_label_csv):
    pipeline = load_pipeline(media_runs["tmrn"])
    corpus = load_corpus_for_pipeline(pipeline, str(raw_label_csv), DEFAULT_OPTIONS, masked_modalities=["vision"])
    assert list(corpus.info.features) == ["audio"]
