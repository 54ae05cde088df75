"""Escapes user-provided strings for Markdown and LaTeX output."""

import re

_LATEX_ESCAPE_TABLE = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "±": r"$\pm$",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        **{character: f"\\{character}" for character in "&%$#_{}"},
    }
)


def escape_markdown(value: object) -> str:
    """Escapes Markdown and HTML syntax.

    Args:
        value: Any value, which is converted with `str`.

    Returns:
        A single line that renders as literal text.
    """
    return re.sub(r"[\\`*_\[\]<>&|#!~$]", r"\\\g<0>", _collapse_whitespace(value))


def escape_latex(value: object) -> str:
    """Escapes LaTeX syntax.

    Args:
        value: Any value, which is converted with `str`.

    Returns:
        A single line that renders as literal text.
    """
    return _collapse_whitespace(value).translate(_LATEX_ESCAPE_TABLE)


def _collapse_whitespace(value: object) -> str:
    return " ".join(str(value).split())
