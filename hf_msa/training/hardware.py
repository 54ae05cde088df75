"""Detects accelerators and bf16 support."""

import platform

import torch

from hf_msa.common.compat import get_onednn_dtypes

_CPU_BF16_FEATURES = ("avx512_bf16", "amx_bf16", "bf16")


def has_accelerator() -> bool:
    """Checks whether torch can use an accelerator.

    Returns:
        True if a device such as CUDA or MPS is available.
    """
    return torch.accelerator.is_available()


def has_cuda() -> bool:
    """Checks whether torch can use CUDA.

    Returns:
        True if a CUDA device is available.
    """
    return torch.cuda.is_available()


def has_native_bf16(use_cpu: bool) -> bool:
    """Checks whether the training device has bf16 instructions.

    Args:
        use_cpu: Whether to check the CPU instead of the GPU.

    Returns:
        True for hardware support. False for emulated bf16, which is slower than fp32.
    """
    if not use_cpu:
        return has_cuda() and torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities = torch.cpu.get_capabilities()
    return torch.bfloat16 in get_onednn_dtypes() and any(capabilities.get(feature) for feature in _CPU_BF16_FEATURES)


def describe_device(device: torch.device) -> str:
    """Describes a device for results.json and benchmark reports.

    Args:
        device: The device.

    Returns:
        The name of a GPU; the name, instruction set and thread count of a CPU; otherwise the device type.
    """
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type != "cpu":
        return device.type
    name = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    return f"{name} ({torch.backends.cpu.get_cpu_capability()}), {torch.get_num_threads()} threads"
