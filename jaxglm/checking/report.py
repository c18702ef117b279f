"""What a check found, as values, as text and as HTML."""

import textwrap
from dataclasses import dataclass
from html import escape
from typing import Literal

Cause = Literal[
    "sign",
    "factor",
    "layout",
    "row_factor",
    "expected_information",
    "entries",
    "missing_term",
    "other",
]


@dataclass(frozen=True)
class Finding:
    """One cause, with what it means here and how to mend it."""

    cause: Cause
    message: str


DATA_FREE = Finding(
    "missing_term", "yours adds a term that does not depend on the data. Remove it."
)
FISHER = Finding(
    "expected_information",
    "yours is the expected (Fisher) information, in which y is replaced by its mean. That suits "
    "Fisher scoring and standard errors. The Hessian also has the terms in y that average to 0.",
)


@dataclass(frozen=True)
class Verdict:
    """The outcome for one formula. `notes` are remarks that do not count against it."""

    name: str
    findings: tuple[Finding, ...] = ()
    evidence: str = ""
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether the formula is right."""
        return not self.findings

    @property
    def causes(self) -> list[str]:
        """What is wrong with it, best explanation first."""
        return list(dict.fromkeys(finding.cause for finding in self.findings))

    def remarks(self) -> list[tuple[str, str]]:
        """Everything to say, as (label, sentence)."""
        return [
            *((finding.cause, finding.message) for finding in self.findings),
            *([("evidence", self.evidence)] if self.evidence else []),
            *(("note", note) for note in self.notes),
        ]


@dataclass(frozen=True, repr=False)
class Report:
    """The result of `check`. It is true if every formula is right, so it can be asserted."""

    subject: str
    verdicts: dict[str, Verdict]

    @property
    def ok(self) -> bool:
        """Whether every formula is right."""
        return all(verdict.ok for verdict in self.verdicts.values())

    @property
    def causes(self) -> list[str]:
        """What is wrong, best explanation first: the value's, the gradient's, the Hessian's."""
        return list(dict.fromkeys(c for verdict in self.verdicts.values() for c in verdict.causes))

    @property
    def notes(self) -> list[str]:
        """Remarks apart from the verdict, such as where a right formula overflows."""
        return [note for verdict in self.verdicts.values() for note in verdict.notes]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [self._heading()]
        for verdict in self.verdicts.values():
            lines.append(f"{verdict.name}: {_word(verdict)}")
            for label, sentence in verdict.remarks():
                lines += textwrap.wrap(
                    f"{label}: {sentence}",
                    width=96,
                    initial_indent="  ",
                    subsequent_indent="    ",
                    break_on_hyphens=False,
                )
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        parts = [f"<p><b>{escape(self._heading())}</b></p>"]
        for verdict in self.verdicts.values():
            colour = "#1a8f4a" if verdict.ok else "#d9412e"
            items = "".join(
                f"<li><code>{label}</code> {escape(sentence)}</li>"
                for label, sentence in verdict.remarks()
            )
            parts.append(
                f'<p>{verdict.name}: <b style="color:{colour}">{_word(verdict)}</b></p>'
                + (f"<ul>{items}</ul>" if items else "")
            )
        return f"<div>{''.join(parts)}</div>"

    def _heading(self) -> str:
        return f"Check {'passed' if self.ok else 'FAILED'}: {self.subject}"


def _word(verdict: Verdict) -> str:
    return "right" if verdict.ok else "WRONG"
