"""Tables as terminal text, Markdown, LaTeX, HTML or CSV. In each format, a name stays text."""

import base64
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import pandas as pd
from tabulate import DataRow, Line, TableFormat, tabulate

from urlb.benchmark.reporting.tables import Table
from urlb.benchmark.scores.readers.csv_table import FORMULA_PREFIX
from urlb.benchmark.terminal import escape_control_characters

Format = Literal["table", "csv", "md", "booktabs", "latex", "html"]

MAX_HTML_COLUMNS = 14
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|~$#@!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.")
_HTML_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_ROW = DataRow("", "  ", "")
_TERMINAL_FORMAT = TableFormat(None, Line("", "─", "──", ""), None, None, _ROW, _ROW, 0, None)


class Plot(NamedTuple):
    title: str
    caption: str
    png: bytes
    filename: str
    is_wide: bool


class Section(NamedTuple):
    title: str
    summary: Sequence[str]
    """Sentences for the top of the page."""
    parts: Sequence[Table | Plot]


def render_tables(tables: Sequence[Table], output_format: Format = "table") -> str:
    if output_format == "html":
        return render_html("URLB results", [Section("", [], tables)])
    if output_format in ("booktabs", "latex"):
        from urlb.benchmark.reporting import latex  # Only these formats need pylatexenc.

        source = latex.render_tables([_escape_table(table, latex.escape_text) for table in tables])
        return source if output_format == "booktabs" else latex.make_standalone(source)
    if output_format == "md":
        return "\n".join(_render_markdown(_escape_table(t, _escape_markdown)) for t in tables)
    return "\n".join(_render_text(_escape_table(table, str)) for table in tables)


def render_html(title: str, sections: Sequence[Section]) -> str:
    """Returns a self-contained page whose tables sort by any column."""
    import jinja2  # Only this format needs it.

    loader = jinja2.PackageLoader(__package__, ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, keep_trailing_newline=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    sections = [
        Section(
            escape_control_characters(section.title),
            section.summary,
            [_escape_table(p, str) if isinstance(p, Table) else p for p in section.parts],
        )
        for section in sections
    ]
    template = environment.get_template("page.html")
    return template.render(title=title, sections=sections, max_columns=MAX_HTML_COLUMNS)


def render_csv(table: pd.DataFrame) -> str:
    """An apostrophe keeps a spreadsheet from evaluating a name such as =1+1."""
    escaped = table.replace(f"^(?={FORMULA_PREFIX})", "'", regex=True)
    return escaped.to_csv(index=False, lineterminator="\n")


def _escape_table(table: Table, escape: Callable[[str], str]) -> Table:
    def escape_cells(texts: Sequence[str]) -> list[str]:
        return [escape(escape_control_characters(text)) for text in texts]

    title, caption = escape_cells([table.title, table.caption])
    return dataclasses.replace(
        table,
        title=title,
        caption=caption,
        header=escape_cells(table.header),
        rows=[escape_cells(row) for row in table.rows],
        notes=escape_cells(table.notes),
    )


def _align_columns(table: Table, table_format: str | TableFormat) -> str:
    alignments = ["left" if i in table.text_columns else "right" for i in range(len(table.header))]
    return tabulate(
        table.rows, table.header, table_format, colalign=alignments, disable_numparse=True
    )


def _render_text(table: Table) -> str:
    return "\n".join([table.title, _align_columns(table, _TERMINAL_FORMAT), *table.notes]) + "\n"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", text).translate(_HTML_ENTITIES)


def _render_markdown(table: Table) -> str:
    # A note may start with a name, which must not start a list or a rule.
    notes = [re.sub(r"^(\d*)([-+.)=])", r"\1\\\2", note) for note in table.notes]
    return "\n\n".join([f"**{table.title}**", _align_columns(table, "pipe"), *notes]) + "\n"
