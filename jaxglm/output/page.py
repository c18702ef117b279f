"""A titled table with facts and notes, and its three renderings. Names always stay text."""

import html
import re
import textwrap
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace

from .numbers import Number

Row = tuple[str, ...]  # a row of one cell is a heading

_LATEX = str.maketrans(
    {character: "\\" + character for character in "#$%&_{}"}
    # Braces keep a line break from reading an option, and a font from forming a ligature.
    | {character: "{" + character + "}" for character in "[]*-`'"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
    }
)


@dataclass(frozen=True)
class Page:
    """What a summary shows, in any format."""

    title: str
    facts: tuple[tuple[str, str], ...]
    header: Row
    rows: tuple[Row, ...]
    notes: tuple[str, ...]

    def shortened(self, most: int | None) -> "Page":
        """With at most this many rows, and a line that counts the rest."""
        if most is None or len(self.rows) <= most:
            return self
        rest = sum(len(row) > 1 for row in self.rows[most:])
        return replace(self, rows=(*self.rows[:most], (f"... and {rest:,} more",)))

    @property
    def numeric(self) -> list[bool]:
        """Which columns hold numbers."""
        full = (row for row in self.rows if len(row) > 1)
        return [isinstance(cell, Number) for cell in next(full, self.header)]

    def text(self) -> str:
        rows = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        under_heading = False
        for row in rows:
            under_heading |= len(row) == 1
            row[0] = "  " * (under_heading and len(row) > 1) + row[0]
        header, *body = _aligned(rows, self.numeric)
        rule = "-" * max(map(_width, (header, *body)))
        facts = _aligned([[label, printable(value)] for label, value in self.facts], [False] * 2)
        notes = [textwrap.fill(printable(note), max(len(rule), 72)) for note in self.notes]
        lines = [printable(self.title), "", header, rule, *body, rule, *facts]
        return "\n".join(lines + ["", *notes] * bool(notes))

    def html(self) -> str:
        def cell(tag: str, text: str, right: bool = False, span: int = 1) -> str:
            style = f'style="text-align:{"right" if right else "left"};padding:2px 8px"'
            spans = f' colspan="{span}"' * (span > 1)
            return f"<{tag} {style}{spans}>{html.escape(printable(text))}</{tag}>"

        def line(tag: str, row: Row) -> str:
            if len(row) == 1:
                return f"<tr>{cell('th', row[0], span=len(numeric))}</tr>"
            cells = (cell(tag, text, right) for text, right in zip(row, numeric, strict=True))
            return f"<tr>{''.join(cells)}</tr>"

        numeric = self.numeric
        return "\n".join(
            [
                # These classes keep a notebook from typesetting what lies between dollar signs.
                '<div class="jaxglm tex2jax_ignore mathjax_ignore">',
                f"<p><strong>{html.escape(printable(self.title))}</strong></p>",
                f"<table>\n<thead>{line('th', self.header)}</thead>\n<tbody>",
                *(line("td", row) for row in self.rows),
                "</tbody>\n</table>\n<table>",
                *(
                    f"<tr>{cell('th', label)}{cell('td', value)}</tr>"
                    for label, value in self.facts
                ),
                "</table>",
                *(f"<p>{html.escape(printable(note))}</p>" for note in self.notes),
                "</div>",
            ]
        )

    def latex(self) -> str:
        def wide(content: str, align: str = "l") -> str:
            return rf"\multicolumn{{{len(self.header)}}}{{{align}}}{{{content}}} \\"

        def line(row: Row) -> str:
            if len(row) == 1:
                return wide(rf"\textit{{{_latex(row[0])}}}")
            return " & ".join(map(_latex, row)) + r" \\"

        def wrapped(text: str) -> Iterator[str]:
            return map(_latex, textwrap.wrap(printable(text), 72))

        return "\n".join(
            [
                r"\begin{tabular}{" + "".join("lr"[right] for right in self.numeric) + "}",
                *(wide(rf"\textbf{{{part}}}") for part in wrapped(self.title)),
                r"\hline",
                line(self.header),
                r"\hline",
                *map(line, self.rows),
                r"\hline",
                *(wide(f"{_latex(label)}: {_latex(value)}") for label, value in self.facts),
                *(wide(rf"\footnotesize {part}") for note in self.notes for part in wrapped(note)),
                r"\end{tabular}",
            ]
        )


def printable(text: str) -> str:
    """With line breaks and other control characters spelled out."""
    if text.isprintable():
        return str(text)
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _latex(text: str) -> str:
    if not (isinstance(text, Number) and text):
        return printable(text).translate(_LATEX)
    power = re.sub(r"e\+?(-?)0*(\d+)", r"\\times10^{\1\2}", text)
    return "$" + power.replace("inf", r"\infty").replace("nan", r"\mathrm{NaN}") + "$"


def _width(text: str) -> int:
    """The number of cells that a terminal gives it."""
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.combining(c) > 0 for c in text)


def _aligned(rows: list[list[str]], right: list[bool]) -> list[str]:
    full = [row for row in rows if len(row) > 1]
    widths = [max(map(_width, column)) for column in zip(*full, strict=True)]

    def padded(text: str, width: int, to_right: bool) -> str:
        spare = " " * (width - _width(text))
        return spare + text if to_right else text + spare

    return ["  ".join(map(padded, row, widths, right)).rstrip() for row in rows]
