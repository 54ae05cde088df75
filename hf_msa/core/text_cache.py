"""Reuse of the hidden states of a text encoder, across epochs or across two passes over one batch."""

from collections.abc import Callable

from torch import Tensor

from hf_msa.common.compat import get_tensor_version


class TensorSnapshot:
    """Records the identity and in-place version of tensors. It reads no values, so it never synchronizes a GPU.

    Args:
        *tensors: The tensors to track.
    """

    def __init__(self, *tensors: Tensor) -> None:
        self.tensors = tensors
        self.versions = [get_tensor_version(tensor) for tensor in tensors]

    def matches(self, *tensors: Tensor) -> bool:
        """Checks that no tensor was replaced or modified in place.

        Args:
            *tensors: The current tensors, in the order of the recorded tensors.

        Returns:
            True if all are unchanged. Always False for inference tensors, whose modifications torch does not track.
        """
        return all(
            tensor is recorded and version is not None and get_tensor_version(tensor) == version
            for tensor, recorded, version in zip(tensors, self.tensors, self.versions, strict=True)
        )


class SharedTextStates:
    """Lets a second pass over a batch reuse the result of the first encoder call of the first pass."""

    def __init__(self) -> None:
        self.entry: tuple[Tensor, Tensor, Tensor] | None = None
        self.is_second_pass = False

    def encode_once(self, encode: Callable[[Tensor, Tensor], Tensor], input_ids: Tensor, mask: Tensor) -> Tensor:
        """Returns `encode(input_ids, mask)`.

        Args:
            encode: Runs the text encoder.
            input_ids, mask: Its inputs, which are compared by identity.

        Returns:
            The hidden states.
        """
        if self.is_second_pass:
            entry, self.entry = self.entry, None
            return entry[2] if entry and entry[0] is input_ids and entry[1] is mask else encode(input_ids, mask)
        states = encode(input_ids, mask)
        self.entry = self.entry or (input_ids, mask, states.clone())  # The model can modify `states` in place.
        return states
