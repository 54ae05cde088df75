"""Resolution of the `--device` option."""

import torch

from hf_msa.common.errors import InputError


def resolve_device(name: str | None) -> torch.device:
    """Converts a device name to an available device.

    Args:
        name: A case-insensitive name such as "cpu" or "cuda:1". None selects the accelerator if any, otherwise the CPU.

    Returns:
        The device.

    Raises:
        InputError: The device is not available.
    """
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    device_count = torch.accelerator.device_count()
    if name is None:
        return accelerator or torch.device("cpu")
    available_names = ["cpu"]
    if accelerator:
        available_names += [accelerator.type, *(f"{accelerator.type}:{index}" for index in range(device_count))]
    if name.lower() not in available_names:
        raise InputError(f"--device {name} is not available; available devices: {', '.join(available_names)}")
    return torch.device(name.lower())
