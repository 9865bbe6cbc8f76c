"""Tables for a paper that loads booktabs and graphicx, or for LaTeX without any package."""

import functools
import re
from collections import Counter
from collections.abc import Sequence

from pylatexenc.latexencode import unicode_to_latex

from urlb.benchmark.reporting.tables import BLANK, Table

# Outside a document the first two lines supply one, so a file compiles alone and with \input.
# The others stand in for the packages that the document lacks.
_STANDALONE_PREFIX = r"""\expandafter\ifx\csname @nodocument\endcsname\relax\def\urlbend{}\else
\documentclass{article}\usepackage{graphicx}\def\urlbend{\end{document}}\begin{document}\fi
\begingroup\providecommand{\resizebox}[3]{#3}\providecommand{\toprule}{\hline}
\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}
"""
_STANDALONE_SUFFIX = "\\endgroup\\urlbend\n"
_SHRINK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
MAX_COLUMNS = 10
# pylatexenc writes the first two as they are, and the default font encoding has other glyphs there.
_OVERRIDES = {"|": r"\textbar{}", '"': r"\texttt{\char34}", "±": r"$\pm$"}
# ASCII, Latin letters and Greek letters, less those whose macros need a package.
_ENCODABLE = re.compile(r"(?![ÐðÞþĄąĐđĘęĮįŉŊŋŲų])[ -~±À-žΑ-ΡΣ-Ωα-ω]")


def escape_text(text: str) -> str:
    # Braces break up ligatures, such as the dash that two hyphens make.
    return re.sub(r"(?<=[-`'!?])(?=[-`'])", "{}", "".join(map(_escape_character, text)))


@functools.cache
def _escape_character(character: str) -> str:
    if not _ENCODABLE.match(character):
        return f"(U+{ord(character):04X})"  # pdfLaTeX stops at a character without a glyph.
    return _OVERRIDES.get(character) or unicode_to_latex(character)


def render_tables(tables: Sequence[Table]) -> str:
    """Takes tables whose text is already escaped."""
    sources, key_counts = [], Counter[str]()
    for table in tables:
        key = re.sub(r"[^A-Za-z0-9]+", "-", table.key).strip("-") or "table"
        key_counts[key] += 1
        suffix = f":{key_counts[key]}" if key_counts[key] > 1 else ""
        sources.append(_render_table(table, f"tab:{key}{suffix}"))
    return "\n".join(sources)


def make_standalone(source: str) -> str:
    return _STANDALONE_PREFIX + source + _STANDALONE_SUFFIX


def _render_table(table: Table, label: str) -> str:
    blocks = ["\n".join(_render_tabular(table, c)) for c in table.split_columns(MAX_COLUMNS)]
    if table.notes and not table.caption:
        blocks.append(rf"  \parbox{{\linewidth}}{{\raggedright {' '.join(table.notes)}}}")
    lines = (
        r"\begin{table}[htbp]",
        r"  \centering",
        rf"  \caption{{{table.caption or table.title + '.'}}}",
        rf"  \label{{{label}}}",
        r"  \smallskip\small\setlength{\tabcolsep}{4pt}",
        "\n  \\par\\medskip\n".join(blocks),
        r"\end{table}",
    )
    return "\n".join(lines) + "\n"


def _render_tabular(table: Table, columns: list[int]) -> list[str]:
    alignments = "".join("l" if index in table.text_columns else "r" for index in columns)
    rows = [
        _render_row([_render_cell(table, row, column) for column in columns])
        for row in range(len(table.rows))
    ]
    if table.has_footer:
        rows.insert(-1, r"\midrule")
    header = _render_row([table.header[column] for column in columns])
    return [
        f"  {_SHRINK_TO_FIT}",
        rf"  \begin{{tabular}}{{{alignments}}}",
        *(f"    {line}" for line in (r"\toprule", header, r"\midrule", *rows, r"\bottomrule")),
        r"  \end{tabular}}",
    ]


def _render_cell(table: Table, row: int, column: int) -> str:
    text = table.rows[row][column]
    if text == BLANK:
        return "--"
    if column not in table.text_columns:
        text = re.sub(r"(?<!\w)-(?=\d)", "$-$", text)
    return rf"\textbf{{{text}}}" if (row, column) in table.best_cells else text


def _render_row(cells: list[str]) -> str:
    # After a line break or a rule, a bracket or a star would be read as its argument.
    return re.sub(r"^(?=[\[*])", "{}", " & ".join(cells)) + r" \\"
