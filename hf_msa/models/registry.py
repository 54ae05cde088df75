"""Discovery of the built-in models, and their registration with the transformers Auto classes.

After this module is imported, the Auto classes load built-in models without executing remote code.
"""

import inspect
from importlib import import_module
from pathlib import Path
from types import ModuleType

from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from hf_msa.common.errors import InputError
from hf_msa.core import MSAModel
from hf_msa.core.processor import MSAProcessor
from hf_msa.core.serialization import PIPELINE_TASK
from hf_msa.inference.pipeline import MSAPipeline

MODELS_DIRECTORY = Path(__file__).parent


def find_model_class(module: ModuleType) -> type[MSAModel]:
    """Finds the model class that a module defines, ignoring imported classes and base classes.

    Args:
        module: An executed module.

    Returns:
        The `MSAModel` subclass that no other class of the module extends.

    Raises:
        InputError: If there is not exactly one such class.
    """
    classes = {value for value in vars(module).values() if isinstance(value, type) and issubclass(value, MSAModel)}
    local_classes = {cls for cls in classes if cls.__module__ == module.__name__}
    leaf_classes = [cls for cls in local_classes if not any(cls in other.__mro__[1:] for other in local_classes)]
    if len(leaf_classes) != 1:
        names = ", ".join(sorted(cls.__name__ for cls in leaf_classes)) or "none"
        raise InputError(f"{module.__file__} must define one subclass of hf_msa.core.MSAModel, got {names}")
    return leaf_classes[0]


def get_model_directory(model_class: type[MSAModel]) -> Path | None:
    """Returns the directory that contains the recipes and published results of a model.

    Args:
        model_class: A built-in or custom model class.

    Returns:
        The directory of the built-in model that `model_class` is or extends, or None if there is none.
    """
    built_in_bases = [base for base in model_class.__mro__ if base in MODELS.values()]
    return Path(inspect.getfile(built_in_bases[0])).parent if built_in_bases else None


def _discover_models() -> dict[str, type[MSAModel]]:
    models = {}
    for file in sorted(MODELS_DIRECTORY.glob("*/modeling.py")):
        model_class = find_model_class(import_module(f"hf_msa.models.{file.parent.name}.modeling"))
        models[model_class.config_class.model_type] = model_class
    return models


def _register_auto_classes() -> None:
    for model_type, model_class in MODELS.items():
        AutoConfig.register(model_type, model_class.config_class, exist_ok=True)
        AutoProcessor.register(model_class.config_class, MSAProcessor, exist_ok=True)
        for auto_class in (AutoModel, AutoModelForSequenceClassification):
            auto_class.register(model_class.config_class, model_class, exist_ok=True)


MODELS = _discover_models()
_register_auto_classes()
PIPELINE_REGISTRY.register_pipeline(PIPELINE_TASK, MSAPipeline, pt_model=AutoModel, type="multimodal")
