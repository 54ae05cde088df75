"""A checkpoint name with the options for loading it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from transformers.utils import CONFIG_NAME, cached_file

from hf_msa.checkpoints.loading import load_checkpoint, load_model_class, resolve_revision
from hf_msa.common.devices import resolve_device
from hf_msa.common.errors import InputError
from hf_msa.core import MSAModel
from hf_msa.core.processor import MSAProcessor
from hf_msa.data.checksums import compute_checksum
from hf_msa.data.options import DEFAULT_OPTIONS, SourceOptions
from hf_msa.inference.pipeline import MSAPipeline

_MODEL_FILE_PATTERNS = ("*.safetensors", "*config.json", "tokenizer.json", "*.py")


@dataclass(frozen=True)
class CheckpointReference:
    """Identifies a checkpoint and loads it on demand.

    Attributes:
        name: A checkpoint directory or Hub id.
        trust_remote_code: Whether to execute the bundled code of a custom model.
        bf16: Whether the pipeline runs the text encoder in bfloat16.
        device: The pipeline's device. None selects a GPU if one is available.
        revision: A Hub branch, tag or commit.
    """

    name: str
    trust_remote_code: bool = False
    bf16: bool = False
    device: str | None = None
    revision: str | None = None

    @cached_property
    def location(self) -> str:
        """The snapshot directory of `revision`, or `name` if `revision` is None."""
        return resolve_revision(self.name, self.revision)

    def compute_checksum(self) -> str:
        """Computes the checksum of the weights, configs and code of a checkpoint that has been loaded.

        Returns:
            A hexadecimal digest.
        """
        directory = Path(cached_file(self.location, CONFIG_NAME, local_files_only=True)).parent
        return compute_checksum(sorted(path for pattern in _MODEL_FILE_PATTERNS for path in directory.glob(pattern)))

    def load(self) -> tuple[MSAModel, MSAProcessor]:
        """Loads the checkpoint on the CPU.

        Returns:
            The model and its processor.
        """
        return load_checkpoint(self.location, load_model_class(self.location, self.trust_remote_code))

    def load_pipeline(self, options: SourceOptions = DEFAULT_OPTIONS) -> MSAPipeline:
        """Loads the checkpoint as an inference pipeline.

        Args:
            options: The source options, whose `transcriber` and `aligner` override those of the checkpoint.

        Returns:
            The pipeline on `device`.

        Raises:
            InputError: `options` sets a feature encoder, or `device` is unavailable.
        """
        for option_name in ("audio_encoder", "audio_depth", "audio_rate", "vision_encoder"):
            if getattr(options, option_name):
                raise InputError(f"--{option_name} cannot override the feature extractor stored in {self.name}")
        device = resolve_device(self.device) if self.device else None
        model, processor = self.load()
        if self.bf16:
            model.encode_in_bf16()
        return MSAPipeline(
            model, processor=processor, device=device, transcriber=options.transcriber, aligner=options.aligner
        )
