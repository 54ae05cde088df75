"""Bundles the module of a class and its imports into the flat directory layout of transformers remote code."""

import ast
import inspect
import re
from functools import cache
from importlib.util import decode_source
from os import PathLike
from pathlib import Path

from hf_msa.common.errors import InputError

PACKAGE_NAME = "hf_msa"
FLAT_MODULE_PREFIX = "msa"  # The bundled name of `hf_msa.core.model` is `msa_core_model`.
# The copy of this module in a checkpoint is already flattened and has no parent package.
IS_BUNDLED = not __name__.startswith(f"{PACKAGE_NAME}.")
PACKAGE_DIRECTORY = None if IS_BUNDLED else Path(__file__).resolve().parents[1]
BUNDLED_PACKAGES = (
    "acceleration",
    "common",
    "core",
    "encoders",
    "extraction",
    "inference",
    "media",
    "metrics",
    "models",
    "tasks",
)
_MAIN_GUARD_CONDITIONS = ("__name__ == '__main__'", "'__main__' == __name__")

_source_file_cache: dict[type, Path] = {}
_bundled_source_cache: dict[type, dict[str, str]] = {}


def save_code(cls: type, directory: str | PathLike) -> None:
    """Writes the bundled modules of a class.

    Args:
        cls: A model, config or processor class.
        directory: The output directory, which is created if necessary.
    """
    Path(directory).mkdir(parents=True, exist_ok=True)
    for name, source in get_bundled_sources(cls).items():
        Path(directory, f"{name}.py").write_text(source, encoding="utf-8")


def get_class_reference(cls: type) -> str:
    """Returns the `auto_map` entry of a class.

    Args:
        cls: A class that is defined in a .py file.

    Returns:
        "MODULE.CLASS", where MODULE is the flat module name.
    """
    return f"{_get_flat_name(_get_source_file(cls))}.{cls.__name__}"


def get_bundled_sources(cls: type) -> dict[str, str]:
    """Collects the flattened source code of the module of a class and of its transitive imports.

    The result is cached, so that a checkpoint contains the code that ran even if a file is edited during training.

    Args:
        cls: A class that is defined in a .py file.

    Returns:
        The source code by flat module name.

    Raises:
        InputError: `cls` has no source file, or an import cannot be bundled.
    """
    if cls not in _bundled_source_cache:
        sources = {}
        pending_files = [_get_source_file(cls)]
        while pending_files:
            file = pending_files.pop()
            name = _get_flat_name(file)
            if name not in sources:
                sources[name], imported_files = _flatten_imports(file, file.read_bytes())
                pending_files += imported_files
        _bundled_source_cache[cls] = sources
    return _bundled_source_cache[cls]


def is_package_module(flat_name: str) -> bool:
    """Checks whether a bundled module belongs to hf_msa.

    Args:
        flat_name: The name of a module in a checkpoint.

    Returns:
        False for a user-defined module.
    """
    module_prefixes = tuple(f"{FLAT_MODULE_PREFIX}_{package}_" for package in BUNDLED_PACKAGES)
    return flat_name in (f"{FLAT_MODULE_PREFIX}_core", f"{FLAT_MODULE_PREFIX}_tasks") or flat_name.startswith(
        module_prefixes
    )


@cache
def list_bundled_modules() -> dict[str, str]:
    """Lists the installed modules that can be bundled.

    Returns:
        The dotted module names by flat name. Empty if this module runs from a checkpoint.
    """
    if PACKAGE_DIRECTORY is None:
        return {}
    modules = {}
    for package in BUNDLED_PACKAGES:
        for file in (PACKAGE_DIRECTORY / package).rglob("*.py"):
            components = file.relative_to(PACKAGE_DIRECTORY).with_suffix("").parts
            modules[_get_flat_name(file)] = ".".join([PACKAGE_NAME, *components]).removesuffix(".__init__")
    return modules


def _get_source_file(cls: type) -> Path:
    if cls not in _source_file_cache:
        try:
            _source_file_cache[cls] = Path(inspect.getfile(cls)).resolve(strict=True)
        except (OSError, TypeError):
            raise InputError(f"{cls.__name__} must be defined in a .py file to be bundled in a checkpoint") from None
    return _source_file_cache[cls]


def _get_path_in_package(file: Path) -> Path | None:
    """Returns `file` relative to `PACKAGE_DIRECTORY`, or None if it is outside the installed package."""
    if PACKAGE_DIRECTORY and file.is_relative_to(PACKAGE_DIRECTORY):
        return file.relative_to(PACKAGE_DIRECTORY)
    return None


def _get_flat_name(file: Path) -> str:
    if relative_path := _get_path_in_package(file):
        return "_".join([FLAT_MODULE_PREFIX, *relative_path.with_suffix("").parts]).removesuffix("___init__")
    return re.sub(r"\W|^(?=\d)", "_", file.stem, flags=re.ASCII)


@cache
def _flatten_imports(file: Path, content: bytes) -> tuple[str, list[Path]]:
    """Returns the source with bundled imports rewritten as flat relative imports, and the imported files."""
    tree = ast.parse(content)
    lines = decode_source(content).split("\n")
    _remove_main_guards(tree, lines)
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    function_nodes = {node for function in functions for node in ast.walk(function)}
    imported_files = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import) and any(_resolve_import(alias.name, 0, file) for alias in node.names):
            raise _build_import_error(file, node, "write `from MODULE import NAME`")
        if not isinstance(node, ast.ImportFrom):
            continue
        imported_file = _resolve_import(node.module or "", node.level, file)
        if imported_file:
            _check_import(file, node, imported_file, is_in_function=node in function_nodes)
            replacement = f"from .{_get_flat_name(imported_file)}"
            lines[node.lineno - 1] = re.sub(r"from\s+\S+", replacement, lines[node.lineno - 1], count=1)
            imported_files.append(imported_file)
    return "\n".join(lines).rstrip() + "\n", imported_files


def _remove_main_guards(tree: ast.Module, lines: list[str]) -> None:
    """Deletes the body of each `__main__` guard from `tree` and `lines` in place, preserving line numbers."""
    for node in tree.body:
        if isinstance(node, ast.If) and ast.unparse(node.test) in _MAIN_GUARD_CONDITIONS:
            start = node.lineno - 1
            end = node.body[-1].end_lineno
            lines[start:end] = [""] * len(lines[start:end])
            if node.orelse:
                lines[start] = "if False: pass"
            node.body = []


def _check_import(file: Path, node: ast.ImportFrom, imported_file: Path, is_in_function: bool) -> None:
    """Raises `InputError` if the import statement `node` would fail in a checkpoint."""
    relative_path = _get_path_in_package(imported_file)
    if relative_path and relative_path.parts[0] not in BUNDLED_PACKAGES:
        raise _build_import_error(file, node, f"import from {PACKAGE_NAME}.core, or move it under `if __name__ == ...`")
    if not IS_BUNDLED and is_in_function and not relative_path:
        raise _build_import_error(file, node, "move it to the top of the file")
    is_package = imported_file.stem == "__init__"
    if is_package and any(_find_module_file(imported_file.parent / alias.name) for alias in node.names):
        raise _build_import_error(file, node, "import names from that module, not the module itself")


def _resolve_import(module: str, level: int, importing_file: Path) -> Path | None:
    """Returns the file of an hf_msa module or of a sibling of `importing_file`, or None for a third-party module."""
    top_level_name, *submodules = module.split(".")
    is_absolute = level == 0
    if PACKAGE_DIRECTORY and is_absolute and top_level_name == PACKAGE_NAME:
        return _find_module_file(PACKAGE_DIRECTORY.joinpath(*submodules))
    if is_absolute and (IS_BUNDLED or _get_path_in_package(importing_file)):
        return None
    module_file = _find_module_file(importing_file.parent.joinpath(top_level_name, *submodules))
    if module_file and (submodules or module_file.stem == "__init__"):
        raise InputError(
            f"{importing_file}: cannot bundle package {top_level_name!r}; "
            "only modules in the same directory are supported"
        )
    return module_file


def _find_module_file(path: Path) -> Path | None:
    for candidate in (path / "__init__.py", path.with_name(f"{path.name}.py")):
        if candidate.is_file():
            return candidate
    return None


def _build_import_error(file: Path, node: ast.stmt, suggestion: str) -> InputError:
    return InputError(f"{file}, line {node.lineno}: cannot bundle `{ast.unparse(node)}` in a checkpoint; {suggestion}")
