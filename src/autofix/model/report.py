"""What autofix found, as plain data. Field names are the keys of the JSON report."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from autofix.model import codec, masking
from autofix.model.advice import Advice
from autofix.model.secrets import Secrets
from autofix.model.vitals import Vitals

SCHEMA = 1
_MASKED_PATCH = (
    "a secret in the patch is masked, so git refuses it as it is shown here; where autofix writes "
    "the patch or hands it out as a file, it has the real bytes"
)

Status = Literal["healthy", "fixed", "fixable", "unfixed", "inconclusive", "accepted", "rejected"]
EXIT_CODES: dict[Status, int] = {
    "healthy": 0,
    "fixed": 0,
    "accepted": 0,
    "fixable": 1,
    "unfixed": 3,
    "rejected": 3,
    "inconclusive": 4,
}


@dataclass(frozen=True, kw_only=True)
class Location:
    """A span in the source as it was before the patch. Lines and columns count from 1."""

    path: str
    line: int
    column: int = 1
    end_line: int | None = None
    #: One past the last character.
    end_column: int | None = None
    #: In a notebook: the cell, counting cells of every kind from 1. `line` counts within it.
    cell: int | None = None
    label: str = ""
    #: The text of `line`, without its line ending.
    source: str = ""


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """An edit that is not in the patch."""

    title: str
    #: Why it was rejected, or when to prefer it.
    reason: str = ""
    diff: str = ""


@dataclass(frozen=True, kw_only=True)
class Finding:
    rule: str
    severity: Literal["error", "warning"]
    message: str
    cause: Location
    related: tuple[Location, ...] = ()
    #: What the patch does about it; empty if the patch leaves it alone.
    fix: str = ""
    #: Advice, such as what to do when there is no fix.
    notes: tuple[str, ...] = ()
    #: Edits that were run and failed verification.
    rejected: tuple[Attempt, ...] = ()
    #: Other behaviours that could be meant, and patches to send to a library.
    alternatives: tuple[Attempt, ...] = ()
    #: Whether `--unsafe-fixes` has an edit for this warning.
    mendable: bool = False


@dataclass(frozen=True, kw_only=True)
class Check:
    name: str
    passed: bool
    detail: str = ""
    #: False if the script failed before there was anything to check. It has then not passed.
    ran: bool = True


@dataclass(frozen=True, kw_only=True)
class Change:
    """One of the changes that a checked patch is made of, at its line in the patched source."""

    path: str
    cell: int | None = None
    line: int
    #: It is the fix; it ran and changed nothing; it changes what `detail` says; or the run cannot
    #: vouch for it.
    verdict: Literal["fix", "same", "changes", "unproven"]
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """How one parameter's gradients compare with the reference's."""

    name: str
    #: The largest relative difference over the steps compared; always finite.
    difference: float
    agrees: bool
    #: The first step, from 1, at which they differ.
    step: int | None = None


@dataclass(frozen=True, kw_only=True)
class Verification:
    """The evidence for or against a patch. `evidence` is "none" if no patch was run."""

    #: "reference": gradients were compared with a reference run. "checks": only the checks ran.
    evidence: Literal["reference", "checks", "none"] = "none"
    #: One line for people, such as "gradients of 6 of 6 parameters equal the reference".
    summary: str = ""
    #: What the reference run was.
    reference: str = ""
    passes: int = 0
    steps: int = 0
    checks: tuple[Check, ...] = ()
    parameters: tuple[Agreement, ...] = ()
    #: (step, live graph nodes) at the steps where the graph was measured.
    graph_sizes: tuple[tuple[int, int], ...] = ()
    #: (step, loss) at up to 100 evenly spaced steps, the last among them.
    losses: tuple[tuple[int, float], ...] = ()
    #: For a checked patch: the number of autofix's own choice that it trains like.
    choice: int | None = None
    #: For a checked patch: a verdict on each of its changes, where the runs can tell them apart.
    changes: tuple[Change, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Choice:
    """One verified way to mend the script."""

    #: From 1; what `--choose` takes.
    number: int
    title: str
    #: When the author means this one.
    when: str = ""
    #: What the run showed in its favour.
    evidence: tuple[str, ...] = ()
    #: How its run differs from the first choice's, and its side effects.
    differences: tuple[str, ...] = ()
    #: The whole patch, encoded as `Report.diff` is.
    diff: str = ""
    verification: Verification = field(default_factory=Verification)
    #: The diff with its secrets, where `diff` had to mask one. It is not part of the JSON.
    exact_diff: str = field(default="", compare=False, repr=False, metadata={"exclude": True})

    @property
    def patch(self) -> bytes:
        """The diff as the bytes that `git apply` needs."""
        return (self.exact_diff or self.diff).encode("utf-8", "surrogateescape")


@dataclass(frozen=True, kw_only=True)
class Run:
    """How the script ran as it was given."""

    command: tuple[str, ...] = ()
    python: str = ""
    torch: str = ""
    device: str = ""
    #: What protected the user's files: "overlay" or "interpreter".
    isolation: str = ""
    passes: int = 0
    #: What was different from a plain run, such as CUDA being mapped to the CPU.
    notes: tuple[str, ...] = ()
    #: What trials were kept from sending, each once, such as "POST https://hub.example/upload".
    held_back: tuple[str, ...] = ()
    vitals: Vitals = field(default_factory=Vitals)
    #: The script's own traceback, or the end of its output, if it died.
    traceback: str = ""
    #: What would let a run see more, if something cut this one short.
    remedy: Advice | None = None


@dataclass(frozen=True, kw_only=True)
class Excerpt:
    """Consecutive lines of the source before the patch."""

    path: str
    cell: int | None = None
    line: int = 1
    text: str
    #: Whether they are all of the file or the cell.
    whole: bool = True
    editable: bool = True


@dataclass(frozen=True, kw_only=True)
class Report:
    status: Status
    #: One sentence that says why the status is what it is.
    summary: str = ""
    #: A unified diff. Bytes that are not UTF-8 appear as surrogate escapes; see `patch`.
    diff: str = ""
    findings: tuple[Finding, ...] = ()
    verification: Verification = field(default_factory=Verification)
    run: Run = field(default_factory=Run)
    #: What only the author can answer. The status is then "unfixed", and `diff` is empty; or
    #: "inconclusive", for a checked patch that is one of the answers.
    question: str = ""
    #: Every way to mend the script that was verified, at most three, likeliest first.
    choices: tuple[Choice, ...] = ()
    #: Whether a warning that the patch leaves gives exit code 1.
    strict: bool = False
    #: The source that the `prompt` format shows. It is not part of the JSON.
    excerpts: tuple[Excerpt, ...] = field(
        default=(), compare=False, repr=False, metadata={"exclude": True}
    )
    #: The diff with its secrets, where `diff` had to mask one. It is not part of the JSON.
    exact_diff: str = field(default="", compare=False, repr=False, metadata={"exclude": True})

    @property
    def warnings(self) -> tuple[Finding, ...]:
        """The warnings that the patch, if any, does not mend."""
        return tuple(
            finding
            for finding in self.findings
            if finding.severity == "warning" and not finding.fix
        )

    @property
    def next_steps(self) -> tuple[Advice, ...]:
        steps = [self.run.remedy] if self.run.remedy else []
        if self.question and self.choices:
            steps.append(Advice("choose"))
        elif self.status == "fixable":
            steps.append(Advice("apply"))
        elif self.status == "rejected":
            steps.append(Advice("revise-the-patch"))
        elif self.status == "unfixed" and not (self.run.remedy and self.run.remedy.subject):
            steps.append(Advice("judge-a-fix"))
        elif self.status == "inconclusive" and not steps:
            is_judged = bool(self.diff) and not self.run.traceback
            steps.append(Advice("review-the-patch" if is_judged else "mend-the-script"))
        if any(warning.mendable for warning in self.warnings):
            steps.append(Advice("mend-warnings"))
        return tuple(steps)

    @property
    def exit_code(self) -> int:
        code = EXIT_CODES[self.status]
        return 1 if code == 0 and self.strict and self.warnings else code

    @property
    def patch(self) -> bytes:
        """The diff as the bytes that `git apply` needs."""
        return (self.exact_diff or self.diff).encode("utf-8", "surrogateescape")

    def masked(self, environment: Mapping[str, str] | None = None) -> "Report":
        """The report with stars for its secrets, and for those of `environment` that it echoes."""
        secrets = Secrets(self.run.command, masking.texts(self), environment)
        report: Report = masking.masked(self, secrets)
        if report.exact_diff or any(choice.exact_diff for choice in report.choices):
            notes = tuple(dict.fromkeys([*report.run.notes, _MASKED_PATCH]))
            return replace(report, run=replace(report.run, notes=notes))
        return report

    def to_json(self) -> dict[str, Any]:
        """The object that `--format json` prints."""
        masked = self.masked()
        return {"schema": SCHEMA, **codec.encode(masked), "next": codec.encode(masked.next_steps)}

    @classmethod
    def from_json(cls, data: object) -> "Report":
        """The inverse of `to_json`. Ignores unknown keys; a malformed report is a ValueError."""
        if isinstance(data, dict) and data.get("schema") != SCHEMA:
            raise ValueError(f"report.schema must be {SCHEMA}")
        report = codec.decode(cls, data)
        try:
            _ = report.patch, [choice.patch for choice in report.choices]
        except UnicodeEncodeError:
            raise ValueError("report.diff holds a surrogate that stands for no byte") from None
        return report
