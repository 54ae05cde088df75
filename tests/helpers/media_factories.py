"""Factories for tiny, randomly initialized speech and image models, and for small media files."""

import json
import string
from fractions import Fraction
from functools import cache
from pathlib import Path

import av
import numpy as np
import torch
import transformers as hf
from matplotlib import cbook, image

# Matplotlib's public-domain portrait of Grace Hopper. The face is centered at (260, 200) in the 512 x 600 original.
PORTRAIT_IMAGE = image.imread(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False))[::2, ::2]
TINY_ENCODER_CONFIG = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TINY_WHISPER_SIZES = {"layers": 2, "attention_heads": 2, "ffn_dim": 8}
AUDIO_CODEC_BY_SUFFIX = {
    ".wav": "pcm_s16le",
    ".flac": "flac",
    ".mp3": "libmp3lame",
    ".webm": "libopus",
    ".ogg": "libopus",
}
VIDEO_FRAMES_PER_SECOND = 5
SPEECH_DIRECTORY = Path(__file__).parents[1] / "fixtures/speech"
AUDIO_CHUNK_SAMPLES = 8192


def write_whisper(directory, words=("good", "film"), language="en", logit_scale=8):
    """Saves a tiny multilingual Whisper model whose decoder ignores the audio. The encoder is randomly initialized.

    Args:
        directory: The output directory.
        words: The transcript of every input. Each is "good" or "film".
        language: The language that the model detects, "en" or "de".
        logit_scale: A low value makes every token improbable.
    """
    special_tokens = [
        "<|endoftext|>",
        "<|startoftranscript|>",
        "<|en|>",
        "<|de|>",
        "<|transcribe|>",
        "<|nospeech|>",
        "<|notimestamps|>",
    ]
    # CTranslate2 identifies a multilingual model by the empty token.
    vocabulary = {token: token_id for token_id, token in enumerate(["Ġgood", "Ġfilm", "", *special_tokens])}
    token_ids = {"pad_token_id": 3, "bos_token_id": 3, "eos_token_id": 3, "decoder_start_token_id": 4}
    sizes = {f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in TINY_WHISPER_SIZES.items()}
    torch.manual_seed(0)
    config = hf.WhisperConfig(vocab_size=10, d_model=12, **sizes, **token_ids)
    model = hf.WhisperForConditionalGeneration(config)
    # The position embeddings dominate the decoder states, so each position predicts a fixed token.
    next_tokens = [f"<|{language}|>", "<|transcribe|>", "<|notimestamps|>", *(f"Ġ{word}" for word in words)]
    next_tokens += ["<|endoftext|>"] * (config.max_target_positions - len(next_tokens))
    decoder = model.model.decoder
    with torch.no_grad():
        decoder.embed_tokens.weight[:] = logit_scale * torch.eye(12)[:10]
        decoder.embed_positions.weight[:] = 100 * torch.eye(12)[[vocabulary[token] for token in next_tokens]]
    model.generation_config = hf.GenerationConfig(
        lang_to_id={"<|en|>": 5, "<|de|>": 6}, suppress_tokens=[], begin_suppress_tokens=[], **token_ids
    )
    model.save_pretrained(directory)
    tokenizer = hf.WhisperTokenizer(vocabulary, [], additional_special_tokens=special_tokens)
    hf.WhisperProcessor(hf.WhisperFeatureExtractor(), tokenizer).save_pretrained(directory)


def write_ctc_model(directory):
    """Saves a tiny wav2vec2 CTC model with a character vocabulary.

    Args:
        directory: The output directory.
    """
    tokens = ["<pad>", "<s>", "</s>", "<unk>", "|", *string.ascii_uppercase]
    torch.manual_seed(0)
    config = hf.Wav2Vec2Config(
        vocab_size=len(tokens), conv_dim=[4] * 7, intermediate_size=8, num_conv_pos_embeddings=4, **TINY_ENCODER_CONFIG
    )
    hf.Wav2Vec2ForCTC(config).save_pretrained(directory)
    (directory / "vocab.json").write_text(json.dumps({token: token_id for token_id, token in enumerate(tokens)}))
    tokenizer = hf.Wav2Vec2CTCTokenizer(directory / "vocab.json")
    hf.Wav2Vec2Processor(hf.Wav2Vec2FeatureExtractor(), tokenizer).save_pretrained(directory)


def write_image_encoder(directory):
    """Saves a tiny ViT model.

    Args:
        directory: The output directory.
    """
    torch.manual_seed(0)
    hf.ViTModel(hf.ViTConfig(intermediate_size=8, **TINY_ENCODER_CONFIG)).save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.5] * 3}))


def make_tone(seconds, frequency=440, rate=16_000):
    """Generates a sine wave with amplitude 0.3.

    Args:
        seconds: Duration.
        frequency: Frequency in Hz.
        rate: Sample rate in Hz.

    Returns:
        Float32 samples.
    """
    return 0.3 * np.sin(2 * np.pi * frequency * np.arange(round(seconds * rate)) / rate, dtype=np.float32)


@cache
def load_speech(name):
    """Decodes a synthetic sentence. tests/fixtures/speech/README.md lists them.

    Args:
        name: The file name without its suffix.

    Returns:
        Float32 samples at 16 kHz, without leading or trailing silence.
    """
    resampler = av.AudioResampler("flt", "mono", 16_000)
    with av.open(SPEECH_DIRECTORY / f"{name}.opus") as container:
        frames = [output for frame in [*container.decode(audio=0), None] for output in resampler.resample(frame)]
    return np.concatenate([frame.to_ndarray()[0] for frame in frames])


def make_speech(seconds, name="praise"):
    """Repeats or truncates a synthetic sentence.

    Args:
        seconds: Duration.
        name: Passed to `load_speech`.

    Returns:
        Float32 samples at 16 kHz.
    """
    return np.resize(load_speech(name), round(seconds * 16_000))


def mix_waveforms(seconds, *waveforms_at_times):
    """Adds waveforms to silence.

    Args:
        seconds: Duration of the result.
        *waveforms_at_times: Pairs of a 16 kHz waveform and its start in seconds.

    Returns:
        Float32 samples.
    """
    mix = np.zeros(round(seconds * 16_000), np.float32)
    for waveform, start in waveforms_at_times:
        mix[round(start * 16_000) :][: len(waveform)] += waveform
    return mix


def estimate_pitch(samples):
    """Finds the peak of the magnitude spectrum.

    Args:
        samples: Mono waveform at 16 kHz.

    Returns:
        The frequency in Hz.
    """
    return np.abs(np.fft.rfft(samples)).argmax() * 16_000 / len(samples)


def write_media(
    path, waveform=None, images=(), times=None, rate=16_000, layout="mono", rotation=0, bit_rate=64_000, **options
):
    """Encodes and muxes a media file.

    Args:
        path: The output path. Its suffix selects the container and codecs.
        waveform: Samples of shape (num_samples,) or (num_channels, num_samples). None omits the audio stream.
        images: RGB video frames. If empty, the file has no video stream.
        times: The timestamp of each image in seconds. If None, the frame rate is `VIDEO_FRAMES_PER_SECOND`.
        rate: Audio sample rate in Hz.
        layout: Audio channel layout.
        rotation: Display rotation metadata in degrees.
        bit_rate: Audio bit rate.
        **options: FFmpeg muxer options.

    Returns:
        `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options={"max_interleave_delta": "0", **options}) as container:
        video = audio = None
        if len(images):
            video_codec = "libvpx" if path.suffix == ".webm" else "mpeg4"
            video = container.add_stream(video_codec, VIDEO_FRAMES_PER_SECOND, bit_rate=2_000_000)
            video.codec_context.height, video.codec_context.width = images[0].shape[:2]
            video.codec_context.time_base = Fraction(1, VIDEO_FRAMES_PER_SECOND if times is None else 1000)
            if rotation:
                video.set_display_rotation(rotation)
        if waveform is not None:
            audio_codec = AUDIO_CODEC_BY_SUFFIX.get(path.suffix, "aac")
            audio = container.add_stream(audio_codec, rate, layout=layout, bit_rate=bit_rate)
        for index, pixels in enumerate(images):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = index if times is None else round(times[index] * 1000)
            container.mux(video.encode(frame))
        if audio:
            channels = np.broadcast_to(waveform, (audio.codec_context.channels, waveform.shape[-1]))
            for start in range(0, waveform.shape[-1], AUDIO_CHUNK_SAMPLES):
                chunk = np.ascontiguousarray(channels[:, start : start + AUDIO_CHUNK_SAMPLES], np.float32)
                frame = av.AudioFrame.from_ndarray(chunk, "fltp", layout)
                frame.sample_rate = rate
                frame.pts = start
                container.mux(audio.encode(frame))
        for stream in filter(None, (video, audio)):
            container.mux(stream.encode(None))
    return path
