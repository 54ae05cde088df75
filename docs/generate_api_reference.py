"""Generates docs/api-reference.md from the docstrings of the public API. `make docs` runs it."""

from collections.abc import Iterator
from pathlib import Path

import griffe

OUTPUT_PATH = Path(__file__).with_name("api-reference.md")
MARKDOWN_PAGE_HEADER = "# API reference\n\nThis page is generated from the docstrings by `make docs`."
# Each entry is an object, or a module that stands for the names in its `__all__`.
SECTIONS = {
    "Training and data": ["hf_msa.api.train", "hf_msa.api.new_model", "hf_msa.api.load_data", "hf_msa.api.load_metric"],
    "Inference": ["hf_msa.inference.pipeline.MSAPipeline", "hf_msa.core.processor.MSAProcessor"],
    "Custom models": [
        "hf_msa.core",
        "hf_msa.core.pretrained_encoders.PretrainedEncodersMixin",
        "hf_msa.testing.check_model",
    ],
    "Errors": ["hf_msa.common.errors.InputError"],
}
# Public by name, but called only by transformers or by other modules of the package.
INTERNAL_METHODS = {"preprocess", "postprocess", "get_inference_context", "validate_data_fields", "to_dict", "train"}


def render_api_reference() -> str:
    """Returns the page as Markdown."""
    package = griffe.load("hf_msa", search_paths=[Path(__file__).parents[1]], docstring_parser="google")
    blocks = [MARKDOWN_PAGE_HEADER]
    for title, paths in SECTIONS.items():
        blocks.append(f"## {title}")
        for path in paths:
            member = package[path.removeprefix("hf_msa.")]
            if member.is_module:
                for name in member.exports:
                    blocks += render_member(member[str(name)], f"{path}.{name}", heading_level=3)
            else:
                blocks += render_member(member, path.replace(".api.", "."), heading_level=3)
    return "\n\n".join(blocks) + "\n"


def render_member(member: griffe.Object | griffe.Alias, title: str, heading_level: int) -> Iterator[str]:
    """Yields the Markdown blocks of one documented object, followed by those of its public methods."""
    if not member.docstring:
        return
    yield f"{'#' * heading_level} `{title}`"
    function = member.members.get("__init__") if member.is_class else member
    if function is not None and function.is_function:
        yield f"```python\n{function.signature(name=member.name)}\n```"
    yield from map(render_section, member.docstring.parse(warnings=False))
    if member.is_class:
        for name, method in member.members.items():
            is_public = name == "__call__" or not name.startswith("_")
            if is_public and method.is_function and name not in INTERNAL_METHODS:
                yield from render_member(method, f"{member.name}.{name}", heading_level + 1)


def render_section(section: griffe.DocstringSection) -> str:
    """Returns one docstring section, such as `Args:`, as Markdown."""
    if isinstance(section, griffe.DocstringSectionText):
        return section.value
    if isinstance(section, griffe.DocstringSectionAdmonition):
        return f"**{section.title}**\n\n{section.value.description}"
    if isinstance(section, griffe.DocstringSectionExamples):
        return "\n\n".join(["**Examples**", *(f"```python\n{code}\n```" for _, code in section.value)])
    title = f"**{section.kind.value.capitalize()}**"
    if isinstance(section, griffe.DocstringSectionReturns | griffe.DocstringSectionYields):
        return f"{title}: {' '.join(item.description for item in section.value)}"
    items = [
        (getattr(item, "name", None) or item.annotation, " ".join(item.description.split())) for item in section.value
    ]
    return "\n".join([f"{title}\n", *(f"- `{name}`: {description}" for name, description in items)])


if __name__ == "__main__":
    OUTPUT_PATH.write_text(render_api_reference(), encoding="utf-8")
