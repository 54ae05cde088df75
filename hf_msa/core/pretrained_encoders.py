"""The pretrained encoders of a model, which training and inference treat alike."""

from copy import deepcopy
from typing import Any

from torch import nn
from transformers import AutoConfig, AutoModel, PreTrainedModel

from hf_msa.common.errors import InputError
from hf_msa.encoders.backbones import build_raw_input_encoder, load_backbone
from hf_msa.encoders.layer_depths import count_layers, freeze_layers
from hf_msa.encoders.raw_input import RawInputEncoder


class PretrainedEncodersMixin:
    """Registers the pretrained encoders of an `MSAModel`, and applies freezing and dtype casts to them."""

    config: Any

    @property
    def pretrained_encoders(self) -> dict[str, nn.Module]:
        """The pretrained encoders by attribute name, including those of `add_encoder`.

        `encoder_learning_rate`, `layer_decay`, LoRA and `encode_in_bf16` apply to these modules.
        """
        return {name: getattr(self, name) for name in (*self._modality_by_encoder, *self._added_encoder_freezing)}

    @property
    def raw_input_encoders(self) -> dict[str, RawInputEncoder]:
        """The encoders of waveforms and face crops, by modality."""
        return {
            modality: getattr(self, name) for name, modality in self._modality_by_encoder.items() if modality != "text"
        }

    def add_encoder(
        self, name: str, source: str, auto_class: Any = AutoModel, *, frozen: bool = False, frozen_layers: int = 0
    ) -> Any:
        """Adds a pretrained transformers model as the attribute `name`. Call it from `build`.

        The checkpoint stores the config and the weights of the submodule, so only a new model reads `source`.

        Args:
            name: An attribute name that the model does not have yet.
            source: A Hub id or a local directory.
            auto_class: The transformers Auto class that builds the submodule.
            frozen: Whether to exclude the submodule from training, and to keep it in eval mode.
            frozen_layers: If positive, its input embedding and this number of layers are excluded from training.

        Returns:
            The submodule.

        Raises:
            InputError: `name` is invalid or in use, or `source` cannot be loaded.
        """
        if not name.isidentifier() or hasattr(self, name):
            raise InputError(f"add_encoder requires an unused attribute name, got {name!r}")
        saved_configs = self.config.encoder_configs or {}
        if name in saved_configs:
            encoder = auto_class.from_config(AutoConfig.for_model(**deepcopy(saved_configs[name])))
        else:
            encoder, _ = load_backbone(source, auto_class)
            encoder_config = encoder.config.to_dict()
            encoder_config.pop("_name_or_path", None)  # It can be a local path.
            self.config.encoder_configs = saved_configs | {name: encoder_config}
        setattr(self, name, encoder)
        self._added_encoder_freezing[name] = (frozen, frozen_layers)
        return encoder

    def get_input_width(self, modality: str) -> int:
        """Returns the size of the last axis of the model input `{modality}_features`.

        Args:
            modality: "audio" or "vision".

        Returns:
            The size of a raw frame if the modality has an encoder, otherwise `config.width(modality)`.
        """
        encoder = self.raw_input_encoders.get(modality)
        return encoder.input_width if encoder else self.config.width(modality)

    def is_encoder_frozen(self, name: str) -> bool:
        """Checks whether an encoder is entirely excluded from training.

        Args:
            name: A key of `pretrained_encoders`.

        Returns:
            True if the config or `add_encoder` freezes it.
        """
        return self._get_freezing(name)[0]

    def encode_in_bf16(self) -> None:
        """Casts the pretrained encoders to bfloat16 in place, for faster inference on hardware with native support.

        The other layers and static embeddings keep their dtype.
        """
        for encoder in self.pretrained_encoders.values():
            backbone = encoder.model if isinstance(encoder, RawInputEncoder) else encoder
            if isinstance(backbone, PreTrainedModel):
                backbone.bfloat16()

    def register_encoders(self, text_encoder: nn.Module | None) -> None:
        """Adds the encoder of each modality that has one, as the attribute `{modality}_encoder`.

        Args:
            text_encoder: The text backbone, or None for a model without text.
        """
        self._modality_by_encoder: dict[str, str] = {}
        self._added_encoder_freezing: dict[str, tuple[bool, int]] = {}
        for modality in self.config.modalities:
            if modality == "text":
                encoder = text_encoder
            elif backbone_config := self.config.get_encoder_config(modality):
                encoder = build_raw_input_encoder(modality, backbone_config, self.config.width(modality))
                if modality == "audio":
                    encoder.pooling_layer = self.config.audio_pooling_layer
            else:
                continue
            setattr(self, f"{modality}_encoder", encoder)
            self._modality_by_encoder[f"{modality}_encoder"] = modality

    def validate_encoders(self) -> None:
        """Checks the encoders after `build`."""
        for modality, module in self.raw_input_encoders.items():
            if not isinstance(module, RawInputEncoder):
                raise InputError(
                    f"{type(self).__name__}.build overwrites self.{modality}_encoder, which holds the pretrained "
                    "encoder; rename the attribute"
                )
            if module.pooling_layer > count_layers(module):
                raise InputError(
                    f"{modality}_pooling_layer must be at most {count_layers(module)}, the number of layers of the "
                    f"encoder; got {module.pooling_layer}"
                )
        for name, encoder in self.pretrained_encoders.items():
            _, frozen_count = self._get_freezing(name)
            if frozen_count and frozen_count > count_layers(encoder):
                raise InputError(f"cannot freeze {frozen_count} layers of {name}, which has {count_layers(encoder)}")

    def freeze_encoders(self) -> None:
        """Disables the gradients of the encoders and layers that the config freezes."""
        for name, encoder in self.pretrained_encoders.items():
            freeze_layers(encoder, *self._get_freezing(name))

    def _get_freezing(self, name: str) -> tuple[bool, int]:
        """Returns whether an encoder is entirely frozen, and the number of its frozen lower layers."""
        if name in self._added_encoder_freezing:
            return self._added_encoder_freezing[name]
        modality = self._modality_by_encoder[name]
        is_frozen = self.config.frozen_text if modality == "text" else getattr(self.config, f"freeze_{name}")
        return is_frozen, getattr(self.config, f"frozen_{modality}_layers")
