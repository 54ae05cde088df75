"""Formats tables of text cells as Markdown and LaTeX."""

import re
from collections.abc import Callable, Sequence

from hf_msa.reporting.escaping import escape_latex, escape_markdown

type Rows = Sequence[Sequence[str]]


class Bold(str):
    """Marks a cell that is set in bold."""


def format_markdown_table(rows: Rows) -> str:
    """Formats a Markdown table.

    Args:
        rows: The cells as plain text. The first row is the header.

    Returns:
        Newline-terminated lines.
    """
    header, *lines = (f"| {' | '.join(_format_cells(row, escape_markdown, '**{}**'))} |" for row in rows)
    separator = "|---" * len(rows[0]) + "|"
    return "\n".join([header, separator, *lines, ""])


def format_latex_table(sections: Sequence[Rows], caption: str, label: str) -> str:
    """Formats a booktabs table.

    Args:
        sections: Groups of rows as plain text, with a rule between non-empty groups. The first group is the header.
        caption: The caption as plain text.
        label: The name in `\\label{tab:NAME}`. Hyphens replace everything but ASCII letters and digits.

    Returns:
        Newline-terminated lines.
    """
    section_texts = ["\n".join(map(_format_latex_row, section)) for section in sections if section]
    column_spec = "l" + "r" * (len(sections[0][0]) - 1)
    lines = [
        r"% Requires \usepackage{booktabs}.",
        r"\begin{table}",
        rf"\caption{{{escape_latex(caption)}}}",
        rf"\label{{tab:{re.sub('[^A-Za-z0-9]+', '-', label)}}}",
        rf"\begin{{tabular}}{{{column_spec}}}",
        r"\toprule",
        "\n\\midrule\n".join(section_texts),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def drop_empty_columns(rows: Rows) -> list[list[str]]:
    """Drops the columns that have no content below the header.

    Args:
        rows: The cells. The first row is the header.

    Returns:
        The remaining cells.
    """
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]


def _format_cells(cells: Sequence[str], escape: Callable[[str], str], bold_template: str) -> list[str]:
    return [bold_template.format(escape(cell)) if isinstance(cell, Bold) else escape(cell) for cell in cells]


def _format_latex_row(cells: Sequence[str]) -> str:
    # The empty group prevents a leading [ or * from being parsed as an argument of the preceding command.
    return "{}" + " & ".join(_format_cells(cells, escape_latex, r"\textbf{{{}}}")) + r" \\"
