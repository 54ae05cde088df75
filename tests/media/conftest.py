"""Fixtures for tests on raw media."""

from functools import cache, partial

import pytest
from factories import REPRESENTATIVE_MODELS, build_model, train_model
from huggingface_hub import HfApi
from local_hub import LocalHub
from media_factories import PORTRAIT_IMAGE, make_tone, write_ctc_model, write_image_encoder, write_media, write_whisper

from hf_msa.inference.pipeline import MSAPipeline

MODEL_WRITER_BY_NAME = {
    "whisper": write_whisper,
    "whisper-german": partial(write_whisper, language="de"),
    "whisper-looping": partial(write_whisper, words=["good"] * 36),
    "ctc": write_ctc_model,
    "vit": write_image_encoder,
}


@pytest.fixture(scope="session")
def media_models(tmp_path_factory):
    """The repo ids of tiny models on the local test Hub, by extractor flag."""
    api = HfApi(token=LocalHub.WRITE_TOKEN)
    for name, write_model in MODEL_WRITER_BY_NAME.items():
        directory = tmp_path_factory.mktemp(name)
        write_model(directory)
        api.create_repo(f"tester/{name}", private=False)
        api.upload_folder(repo_id=f"tester/{name}", folder_path=directory)
    names = {"audio_encoder": "whisper", "transcriber": "whisper", "aligner": "ctc", "vision_encoder": "vit"}
    return {flag: f"tester/{name}" for flag, name in names.items()}


@pytest.fixture(scope="session")
def raw_label_csv(tmp_path_factory):
    """The label.csv of a dataset in MMSA's raw layout. Clip 1 has no audio stream, and clip 2 has no video stream."""
    directory = tmp_path_factory.mktemp("raw")
    lines = ["video_id,clip_id,text,label,mode"]
    for index, split in enumerate(["train"] * 4 + ["valid"] * 2 + ["test"] * 2):
        video_id = f"-v{index // 2}"
        waveform = None if index == 1 else make_tone(1 + index / 5, 200 + 90 * index)
        images = [] if index == 2 else [PORTRAIT_IMAGE[index : index + 280] // (1 + index % 2)] * (5 + index)
        suffix = ".mp4" if images else ".wav"
        write_media(directory / f"Raw/{video_id}/0{index}{suffix}", waveform, images)
        adjective, label = ("good", 2) if index % 2 else ("awful", -2)
        lines.append(f"{video_id},0{index},the film was {adjective},{label},{split}")
    (directory / "label.csv").write_text("\n".join(lines))
    return directory / "label.csv"


@pytest.fixture(scope="session")
def media_runs(tmp_path_factory, encoder, raw_label_csv, media_models):
    """The run directory of each representative model, trained on `raw_label_csv`."""
    directories = {name: tmp_path_factory.mktemp("media-runs") / name for name in REPRESENTATIVE_MODELS}
    for name, directory in directories.items():
        train_model(name, encoder, raw_label_csv, directory, select_fusion_weight=False, **media_models)
    return directories


@pytest.fixture(scope="session")
def build_text_pipeline(encoder, media_models):
    """A function that returns a text-only pipeline with random weights, given the name of its Whisper model."""
    model, processor = build_model("tmrn", encoder, modalities="text")
    processor.languages = ["en"]

    @cache
    def build_pipeline(transcriber=media_models["transcriber"]):
        return MSAPipeline(model, processor=processor, transcriber=transcriber, aligner=media_models["aligner"])

    return build_pipeline
