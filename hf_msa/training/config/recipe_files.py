"""Locates and reads recipes, which are YAML files of training flags."""

from pathlib import Path
from typing import Any

import yaml

from hf_msa.common.errors import InputError
from hf_msa.common.paths import is_file
from hf_msa.core import MSAModel
from hf_msa.models.registry import get_model_directory

CORPUS_RECIPE_DIRECTORY = Path(__file__).parents[1] / "recipes"
MODEL_DEFAULTS_RECIPE_NAME = "any"  # a model's any.yaml overrides every corpus recipe


def is_recipe_file(name: str) -> bool:
    """Checks whether a `--recipe` value refers to a file.

    Args:
        name: The value of `--recipe`.

    Returns:
        True for an existing file or a name with a YAML suffix; False for the name of a built-in recipe.
    """
    return name.lower().endswith((".yaml", ".yml")) or is_file(name)


def list_recipe_names(model_class: type[MSAModel]) -> list[str]:
    """Lists the built-in recipes of a model.

    Args:
        model_class: The model class.

    Returns:
        The sorted names of the corpus recipes and the model-specific recipes.
    """
    directories = [CORPUS_RECIPE_DIRECTORY]
    if model_directory := get_model_directory(model_class):
        directories.append(model_directory / "recipes")
    names = {path.stem for directory in directories for path in directory.glob("*.yaml")}
    return sorted(names - {MODEL_DEFAULTS_RECIPE_NAME})


def load_built_in_recipe(name: str, model_class: type[MSAModel]) -> dict[str, Any]:
    """Loads a built-in recipe with the overrides of a model.

    A corpus recipe is overridden by the model's any.yaml, and then by the model's recipe of the same name. A
    model-specific recipe that has no corresponding corpus recipe is loaded without overrides.

    Args:
        name: The recipe name, such as "mosi".
        model_class: The model class.

    Returns:
        Flag values by name.

    Raises:
        InputError: If the model has no recipe with this name.
    """
    names = list_recipe_names(model_class)
    if name not in names:
        model_type = model_class.config_class.model_type
        raise InputError(f"{model_type} has no recipe {name!r}; pass a YAML file or one of {', '.join(names)}")
    corpus_recipe_path = CORPUS_RECIPE_DIRECTORY / f"{name}.yaml"
    paths = [corpus_recipe_path]
    if model_directory := get_model_directory(model_class):
        if corpus_recipe_path.is_file():
            paths.append(model_directory / "recipes" / f"{MODEL_DEFAULTS_RECIPE_NAME}.yaml")
        paths.append(model_directory / "recipes" / f"{name}.yaml")
    recipe: dict[str, Any] = {}
    for path in paths:
        if path.is_file():
            recipe |= read_recipe(path)
    return recipe


def read_recipe(path: str | Path) -> dict[str, Any]:
    """Reads a recipe file.

    Args:
        path: The YAML file.

    Returns:
        Flag values by name. Names are normalized to lowercase with underscores and without leading dashes.

    Raises:
        InputError: If the file is not a valid YAML mapping, or has a duplicate key.
    """
    content = Path(path).read_bytes()
    try:
        recipe = yaml.safe_load(content)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(recipe, dict):
        raise InputError(f"{path} must contain a mapping of `flag: value` entries, got {type(recipe).__name__}")
    # safe_load silently keeps the last value of a duplicate key, so detect duplicates in the node tree.
    root_node: Any = yaml.compose(content, yaml.SafeLoader)
    keys = [_normalize_flag_name(key.value) for key, _ in root_node.value]
    if duplicate_keys := [key for key in keys if keys.count(key) > 1]:
        raise InputError(f"{path}: duplicate key {duplicate_keys[0]!r}")
    return {_normalize_flag_name(key): value for key, value in recipe.items()}


def _normalize_flag_name(key: object) -> str:
    return str(key).lstrip("-").replace("-", "_").lower()
