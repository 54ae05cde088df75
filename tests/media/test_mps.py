"""Checks, without an MPS device, that the two operators that MPS lacks receive tensors from `.cpu()`."""

import torch
from factories import build_model
from media_factories import make_tone
from torch.overrides import TorchFunctionMode

from hf_msa.encoders.audio import AudioEncoder


class CPUTransferRecorder(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.cpu_tensors = []
        self.on_cpu = {}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("adaptive_avg_pool1d", "linalg_svdvals"):
            self.on_cpu[function.__name__] = any(args[0] is tensor for tensor in self.cpu_tensors)
        result = function(*args, **kwargs or {})
        if function is torch.Tensor.cpu:
            result = result.clone()
            self.cpu_tensors.append(result)
        return result


def test_unsupported_mps_operators_run_on_cpu(encoder, media_models):
    model, _ = build_model("qmf", encoder)
    audio_encoder = AudioEncoder(media_models["audio_encoder"], 0.5, torch.device("cpu"))
    with CPUTransferRecorder() as recorder:
        model.entanglement_entropies()
        audio_encoder(make_tone(1.3), 7)
    assert recorder.on_cpu == {"adaptive_avg_pool1d": True, "linalg_svdvals": True}
