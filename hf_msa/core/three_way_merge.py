"""Three-way merges of the files that users edit both in a checkpoint directory and on the Hub.

`base` is the local version at the previous push, `local` the version to upload, and `remote` the version on the Hub.
"""

import re
from difflib import SequenceMatcher
from typing import Any

from huggingface_hub import CardData, RepoCard

from hf_msa.core.requirements import BASE_REQUIREMENTS, MEDIA_REQUIREMENTS, OBSOLETE_REQUIREMENTS


class MergeConflictError(Exception):
    """Signals that the local and the remote version changed the same lines."""


def merge_text(base: str, local: str, remote: str) -> str:
    """Applies the line changes of both versions to `base`.

    Args:
        base: The common ancestor.
        local: One changed version.
        remote: The other changed version.

    Returns:
        The merged text.

    Raises:
        MergeConflictError: The changes overlap.
    """
    base_lines = base.splitlines()
    local_changes, remote_changes = (_find_changes(base_lines, text.splitlines()) for text in (local, remote))
    changes = local_changes + [change for change in remote_changes if change not in local_changes]
    merged = []
    index = 0
    for start, end, replacement in sorted(changes, key=lambda change: change[:2]):
        if start < index:
            raise MergeConflictError
        merged += [*base_lines[index:start], *replacement]
        index = end
    return "".join(f"{line}\n" for line in [*merged, *base_lines[index:]])


def merge_card(base: str, local: str, remote: str) -> str:
    """Merges a card's metadata by key and its text by line. For a key that both changed, the local value is used.

    Args:
        base: The common ancestor; empty if there is none.
        local: The card to upload.
        remote: The card on the Hub.

    Returns:
        The merged card.

    Raises:
        MergeConflictError: The changes to the text overlap.
    """
    if remote == base:
        return local
    cards = [_parse_card(content) for content in (base, local, remote)]
    base_data, local_data, remote_data = (card.data.to_dict() for card in cards)
    metadata = {
        key: _merge_value(base_data.get(key), local_data.get(key), remote_data.get(key))
        for key in local_data | remote_data
    }
    return f"---\n{CardData(**metadata).to_yaml()}\n---\n{merge_text(*(card.text for card in cards))}"


def merge_requirements(base: str, local: str, remote: str) -> str:
    """Merges requirements by line. A remote line is retained unless the local file has a newer line for its package.

    Args:
        base: The common ancestor; empty if there is none.
        local: The requirements to upload.
        remote: The requirements on the Hub.

    Returns:
        The merged requirements.
    """
    base_lines, local_lines, remote_lines = map(split_requirements, (base, local, remote))
    local_packages = {
        _parse_package_name(line) for line in local_lines if line not in (*BASE_REQUIREMENTS, *MEDIA_REQUIREMENTS)
    }
    superseded = {*OBSOLETE_REQUIREMENTS, *(line for line in base_lines if _parse_package_name(line) in local_packages)}
    lines = [line for line in remote_lines if line in local_lines or line not in superseded]
    lines += [line for line in local_lines if line not in base_lines and line not in remote_lines]
    return remote if lines == remote_lines else "".join(f"{line}\n" for line in lines)


def split_requirements(text: str) -> list[str]:
    """Splits a requirements file.

    Args:
        text: Its content.

    Returns:
        Its non-empty lines, stripped.
    """
    return list(filter(None, map(str.strip, text.splitlines())))


def _parse_package_name(requirement: str) -> str:
    match = re.match(r"\w[\w.-]*", requirement)
    return re.sub(r"[_.]", "-", match[0].lower()) if match else requirement


def _parse_card(content: str) -> RepoCard:
    if not content.lstrip().startswith("---"):
        content = f"---\n{{}}\n---\n{content}"
    return RepoCard(content)


def _merge_value(base: Any, local: Any, remote: Any) -> Any:
    if local == base:
        return remote
    if isinstance(local, list) and isinstance(remote, list):
        # Add new remote strings, as in `tags`, but not dicts, as in `model-index`.
        existing_items = [*local, *(base if isinstance(base, list) else ())]
        return local + [item for item in remote if isinstance(item, str) and item not in existing_items]
    return local


def _find_changes(base: list[str], changed: list[str]) -> list[tuple[int, int, list[str]]]:
    opcodes = SequenceMatcher(None, base, changed, autojunk=False).get_opcodes()
    return [
        (start, end, changed[changed_start:changed_end])
        for tag, start, end, changed_start, changed_end in opcodes
        if tag != "equal"
    ]
