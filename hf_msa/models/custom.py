"""Loading of custom models from Python files."""

import sys
from hashlib import sha256
from pathlib import Path
from types import ModuleType

from transformers import CONFIG_MAPPING

from hf_msa.common.errors import InputError
from hf_msa.common.paths import is_file
from hf_msa.core import MSAConfig, MSAModel
from hf_msa.core.remote_code import get_bundled_sources, get_class_reference, is_package_module
from hf_msa.models.registry import MODELS, find_model_class

_executing_files: set[Path] = set()


def is_model_file(name: str) -> bool:
    """Checks whether a `--model` value refers to a file.

    Args:
        name: A model name or a path.

    Returns:
        True if `name` ends with ".py", ignoring case.
    """
    return name.lower().endswith(".py")


def find_model(name: str) -> type[MSAModel]:
    """Resolves a `--model` value.

    Args:
        name: The name of a built-in model, or the path of a .py file.

    Returns:
        The model class.

    Raises:
        InputError: If the name is unknown or the file is invalid.
    """
    if is_model_file(name):
        return load_model_file(Path(name).expanduser().resolve())
    model_type = name.lower().replace("_", "-")
    if model_type not in MODELS:
        raise InputError(f"unknown model {name!r}: choose from {', '.join(MODELS)}, or pass a .py file")
    return MODELS[model_type]


def compute_code_checksum(model_class: type[MSAModel]) -> str | None:
    """Hashes the source files of a custom model, excluding the modules of this package.

    Args:
        model_class: The model class.

    Returns:
        16 hexadecimal digits, or None for a built-in model.
    """
    sources = sorted(source for name, source in get_bundled_sources(model_class).items() if not is_package_module(name))
    if not sources:
        return None
    return sha256("".join(sources).encode()).hexdigest()[:16]


def load_model_file(file: Path) -> type[MSAModel]:
    """Executes a model file.

    Every call executes the file and its sibling modules again, so edits take effect in a running notebook.

    Args:
        file: The resolved path of a .py file.

    Returns:
        The model class that the file defines.

    Raises:
        InputError: If the file does not exist, does not define exactly one valid model, or cannot be bundled.
    """
    if not is_file(file):
        raise InputError(f"{file}: no such file")
    if file in _executing_files:
        raise InputError(f'{file}: starts training when it is imported; guard it with `if __name__ == "__main__":`')
    source = file.read_bytes()
    previous_modules = _unload_modules(file.parent)
    module = ModuleType(f"hf_msa_own_{sha256(bytes(file) + source).hexdigest()[:16]}")
    module.__file__ = str(file)
    sys.modules[module.__name__] = module
    sys.path.insert(0, str(file.parent))
    _executing_files.add(file)
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        model_class = find_model_class(module)
        _validate_config_class(model_class, file)
        # Cache the sources and their paths now, so that checkpoints bundle the executed code even after an edit.
        get_bundled_sources(model_class)
        get_class_reference(model_class)
        get_class_reference(model_class.config_class)
    finally:
        _executing_files.remove(file)
        sys.path.remove(str(file.parent))
        _unload_modules(file.parent)
        sys.modules.update(previous_modules)
    return model_class


def _unload_modules(directory: Path) -> dict[str, ModuleType]:
    """Removes the modules whose files are in `directory` from `sys.modules`, and returns them."""
    module_names = {file.stem for file in directory.glob("*.py")} - {"__main__"}
    unloaded_modules = {}
    for name in module_names & sys.modules.keys():
        module_file = getattr(sys.modules[name], "__file__", None) or "/"
        if Path(module_file).resolve().parent == directory:
            unloaded_modules[name] = sys.modules.pop(name)
    return unloaded_modules


def _validate_config_class(model_class: type[MSAModel], file: Path) -> None:
    config_class = model_class.config_class
    if not issubclass(config_class, MSAConfig) or not config_class.model_type:
        raise InputError(
            f"{file}: {model_class.__name__} must declare `config: YourConfig`, an MSAConfig subclass with a model_type"
        )
    model_type = config_class.model_type
    if model_type in MODELS or _is_transformers_model_type(model_type):
        raise InputError(f"{file}: model_type {model_type!r} is already registered; set a unique one in the config")


def _is_transformers_model_type(model_type: str) -> bool:
    return model_type in CONFIG_MAPPING and CONFIG_MAPPING[model_type].__module__.startswith("transformers.")
