"""Loads the custom model of a checkpoint against the installed base classes.

A checkpoint bundles the user's modules with copies of the package modules that they import. The installed trainer and
pipeline must not call those copies, which can be from another release. This module reverses the bundling.
"""

import ast
import re
from importlib import import_module
from importlib.util import decode_source

from hf_msa.common.atomic_io import write_text_atomically
from hf_msa.common.errors import InputError
from hf_msa.core import MSAModel
from hf_msa.core.remote_code import FLAT_MODULE_PREFIX, list_bundled_modules
from hf_msa.core.serialization import find_checkpoint_file
from hf_msa.data.checksums import compute_cache_key, get_cache_directory
from hf_msa.models.custom import load_model_file


def load_custom_model_class(checkpoint: str, class_reference: str) -> type[MSAModel]:
    """Executes the custom code of a checkpoint.

    Args:
        checkpoint: A checkpoint directory or Hub id.
        class_reference: The `AutoModel` entry of its `auto_map`, as `MODULE.CLASS`.

    Returns:
        The model class, which is a subclass of the installed `MSAModel`.

    Raises:
        InputError: A module that the model imports is missing from the checkpoint.
    """
    entry_module = class_reference.partition(".")[0]
    sources: dict[str, str] = {}
    pending = [entry_module]
    while pending:
        module = pending.pop()
        if _get_local_name(module) not in sources:
            source, imported_modules = _restore_imports(_read_module(checkpoint, module))
            sources[_get_local_name(module)] = source
            pending += imported_modules

    directory = get_cache_directory(f"custom_code/{compute_cache_key(sorted(sources.items()))}")
    for name, source in sources.items():
        write_text_atomically(directory / f"{name}.py", source)
    return load_model_file(directory / f"{_get_local_name(entry_module)}.py")


def _read_module(checkpoint: str, module: str) -> str:
    path = find_checkpoint_file(checkpoint, f"{module}.py") if module.isidentifier() else None
    if path is None:
        raise InputError(f"{checkpoint} is missing the module {module}.py: copy or download the complete checkpoint")
    return decode_source(path.read_bytes())


def _restore_imports(source: str) -> tuple[str, list[str]]:
    """Returns `source` with absolute imports, and the bundled modules that the installed package does not replace."""
    lines = source.split("\n")
    bundled_modules = []
    for node in ast.walk(ast.parse(source)):
        if not (isinstance(node, ast.ImportFrom) and node.level and node.module):
            continue
        target = _find_installed_module(node.module, [alias.name for alias in node.names])
        if target is None:
            target = _get_local_name(node.module)
            bundled_modules.append(node.module)
        lines[node.lineno - 1] = re.sub(r"from\s+\S+", f"from {target}", lines[node.lineno - 1], count=1)
    return "\n".join(lines), bundled_modules


def _find_installed_module(flat_name: str, names: list[str]) -> str | None:
    """Returns the package module that is bundled as `flat_name`, or None if it does not define all of `names`."""
    module = list_bundled_modules().get(flat_name)
    if module and set(names) <= {*vars(import_module(module)), "*"}:
        return module
    return None


def _get_local_name(flat_name: str) -> str:
    """Prefixes the copy of a package module, so that it cannot collide with the installed one in a new checkpoint."""
    return f"vendored_{flat_name}" if flat_name.startswith(f"{FLAT_MODULE_PREFIX}_") else flat_name
