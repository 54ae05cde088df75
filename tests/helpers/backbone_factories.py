"""Factories for tiny speech backbones, and for a corpus of audio files whose label is their pitch."""

import wave

import numpy as np
import torch
import transformers as hf

from hf_msa.testing import write_tiny_backbone

# The model type and the config overrides of each supported architecture.
WAV2VEC2_VARIANTS = {
    "group-norm": ("wav2vec2", {}),
    "layer-norm": ("wav2vec2", {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}),
    "hubert": ("hubert", {}),
    "wavlm": ("wavlm", {}),
    "data2vec": ("data2vec-audio", {"conv_pos_kernel_size": 3}),
    "unispeech": ("unispeech", {}),
    "unispeech-sat": ("unispeech-sat", {}),
}
PITCH_BY_LABEL = {"low": 200, "high": 1200}


def write_wav2vec2_backbone(directory, variant="group-norm", **overrides):
    """Saves a randomly initialized two-layer model of the wav2vec2 family.

    Args:
        directory: The output directory.
        variant: A key of `WAV2VEC2_VARIANTS`.
        **overrides: Config fields.

    Returns:
        `directory`.
    """
    model_type, variant_fields = WAV2VEC2_VARIANTS[variant]
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 8}
    config = hf.AutoConfig.for_model(
        model_type, conv_dim=[8] * 7, num_conv_pos_embeddings=4, initializer_range=0.2, **sizes, **variant_fields
    )
    config.update(overrides)
    torch.manual_seed(0)
    hf.AutoModel.from_config(config).save_pretrained(directory)
    hf.Wav2Vec2FeatureExtractor().save_pretrained(directory)
    return directory


def make_noisy_tone(label, index):
    """Generates a tone in noise.

    Args:
        label: A key of `PITCH_BY_LABEL`.
        index: Selects the duration and the noise.

    Returns:
        Float32 samples at 16 kHz that 16-bit PCM represents exactly.
    """
    rng = np.random.default_rng(index)
    times = np.arange(4000 + 160 * index) / 16_000
    samples = 0.3 * np.sin(2 * np.pi * PITCH_BY_LABEL[label] * times) + rng.normal(0, 0.02, len(times))
    return (np.round(samples * 2**15) / 2**15).astype(np.float32)


def write_pitch_corpus(directory):
    """Writes 16 training, 4 validation and 4 test clips. Clip i is `make_noisy_tone(label, i)`, in the file i.wav.

    Args:
        directory: The output directory.

    Returns:
        The path of the table, whose `pitch` column has the class and whose `label` column has a score.
    """
    lines = ["id,media,text,pitch,label,split"]
    for index, split in enumerate(["train"] * 16 + ["validation"] * 4 + ["test"] * 4):
        label = list(PITCH_BY_LABEL)[index % 2]
        with wave.open(str(directory / f"{index}.wav"), "wb") as file:
            file.setparams((1, 2, 16_000, 0, "NONE", ""))
            file.writeframes((make_noisy_tone(label, index) * 2**15).astype("<i2").tobytes())
        lines.append(f"{index},{index}.wav,the film was long,{label},{2 if label == 'high' else -2},{split}")
    (directory / "label.csv").write_text("\n".join(lines))
    return directory / "label.csv"


def write_waveform_inputs(directory):
    """Writes the pitch corpus and a tiny Whisper model.

    Args:
        directory: The output directory, which is created if necessary.

    Returns:
        The flags that fine-tune the model on the corpus.
    """
    whisper = str(write_tiny_backbone(directory / "whisper", "audio"))
    return {
        "data": str(write_pitch_corpus(directory)),
        "finetune_audio_encoder": True,
        "audio_encoder": whisper,
        "audio_depth": 1,
        # Every clip has a transcript, so these models are never loaded. The defaults would be resolved on the Hub.
        "transcriber": whisper,
        "aligner": whisper,
    }
