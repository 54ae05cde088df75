"""Restricted unpickler that loads only built-in data types and NumPy arrays.

A pickle can call only the substitutes that `_resolve_global` returns. NumPy's constructors are not exposed, because
a forged dtype would make them interpret bytes from the file as object pointers.
"""

import math
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from hf_msa.common.errors import InputError
from hf_msa.data.parsing import format_one_line


class _SafeDType:
    """Substitute for `np.dtype` that restores only the type code and the byte order."""

    def __init__(self, type_code: str, *flags: object) -> None:
        self.dtype = np.dtype(str(type_code))
        if self.dtype.kind not in "biufSUO":
            raise InputError(f"unsupported array dtype {self.dtype}; expected numbers or text")

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _SafeArray(np.ndarray):
    """Substitute for `np.ndarray` that validates the pickled state."""

    def __setstate__(self, state: Any) -> None:
        *_, shape, safe_dtype, is_fortran, data = state
        if self.size:  # Replacing the buffer would free memory that a view may still reference.
            raise ValueError("__setstate__ was called on a non-empty array")
        if safe_dtype.dtype.hasobject and (type(data) is not list or len(data) != math.prod(shape)):
            raise ValueError(f"object array data must be a list that matches shape {shape}, got {type(data).__name__}")
        super().__setstate__((1, shape, safe_dtype.dtype, is_fortran, data))


def _restore_array(data: bytes, safe_dtype: _SafeDType, shape: tuple, order: Any, axes: Any = None) -> np.ndarray:
    values = np.frombuffer(data, safe_dtype.dtype).view(_SafeArray)
    if axes is None:
        return values.reshape(shape, order=order)
    return values.reshape(shape).transpose(axes)


def _restore_scalar(safe_dtype: _SafeDType, data: bytes | str) -> object:
    if not safe_dtype.dtype.itemsize:
        return ""
    buffer = data.encode("latin1") if isinstance(data, str) else data
    return np.frombuffer(buffer, safe_dtype.dtype).item()


def _resolve_global(module: str, name: str) -> Any:
    """Returns the substitute for `module.name`. Each callable is a new lambda, as a pickle can set its attributes."""
    normalized_module = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins")
    match normalized_module, name:
        case "numpy", "ndarray":
            return None
        case "numpy", "dtype":
            return lambda *arguments: _SafeDType(*arguments)
        case "numpy.core.multiarray", "_reconstruct":
            return lambda *_: _SafeArray((0,))
        case "numpy.core.multiarray", "scalar":
            return lambda *arguments: _restore_scalar(*arguments)
        case "numpy.core.numeric", "_frombuffer":
            return lambda *arguments: _restore_array(*arguments)
        case "_codecs", "encode":  # Protocol 2 serializes bytes as a call to `_codecs.encode`.
            return lambda text, _: text.encode("latin1")
        case "builtins", "bytes":
            return lambda: b""
        case "builtins", "list" | "dict":  # A pickled defaultdict references these as its `default_factory`.
            return None
        case "collections", "OrderedDict":
            return lambda *items: OrderedDict(*items)
        case "collections", "defaultdict":
            return lambda *_: {}
    qualified_name = format_one_line(f"{module}.{name}")
    raise InputError(
        f"pickle references the disallowed global {qualified_name}; only built-in types and NumPy arrays are supported"
    )


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return _resolve_global(module, name)


def load_pickle(path: Path) -> Any:
    """Loads a pickle without executing code from it.

    Args:
        path: The pickle file.

    Returns:
        The unpickled object, which consists of built-in types and NumPy arrays.

    Raises:
        InputError: If the pickle is corrupt, does not fit in memory or references any other class or function.
    """
    with path.open("rb") as file:
        try:
            # NumPy arrays that were pickled by Python 2 require latin1.
            return _RestrictedUnpickler(file, encoding="latin1").load()
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except MemoryError:
            raise InputError(f"{path}: pickle does not fit in memory or is corrupt") from None
        except Exception as error:  # A corrupt pickle can raise almost any exception type.
            raise InputError(
                f"{path}: pickle is truncated or corrupt near byte {file.tell():,} "
                f"({format_one_line(error)}); download it again"
            ) from None
