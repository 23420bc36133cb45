"""What a job gives back, and how a command says it."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from medunet_monai.prediction.result import Result

logger = logging.getLogger(__name__)

LISTED_SKIPS = 10
Action = Literal["segmented", "measured", "replaced", "corrected", "already done", "refused", "not written"]


@dataclass(frozen=True, kw_only=True)
class CaseOutcome:
    """What happened to one case or, in a dry run, what would."""

    name: str  # the input's place under the searched folder, without an extension
    action: Action  # "not written" is the output folder's fault, so the same input may succeed later
    message: str = ""  # the reason for a failure, or what else a user should hear
    result: Result | None = None  # its files, status, doubts and record
    series: str = ""  # a DICOM series' number and description

    @property
    def failed(self) -> bool:
        return self.action in ("refused", "not written")


@dataclass(frozen=True, kw_only=True)
class JobResult:
    cases: list[CaseOutcome]
    failures: list[str] = field(default_factory=list)  # one line each; a dry run has none
    skipped: list[str]
    report: Path | None = None  # the page, if one was written
    notices: list[str] = field(default_factory=list)  # about the folder, rather than this run's cases

    def _count(self, *actions: Action) -> int:
        return sum(1 for case in self.cases if case.result and case.action in actions)

    @property
    def done(self) -> int:
        """Cases that got new labels in this run, on any rank."""
        return self._count("segmented", "measured", "replaced")

    @property
    def already_done(self) -> int:
        return self._count("already done", "corrected")

    @property
    def corrected(self) -> int:
        return self._count("corrected")

    @property
    def flagged(self) -> int:
        """Cases with a doubt."""
        return sum(1 for case in self.cases if case.result and case.result.status == "check")


def log_result(result: JobResult, *, dry_run: bool) -> None:
    """All but the failures, which the caller raises or returns."""
    for case in result.cases:
        title = f"{case.name} ({case.series})" if case.series else case.name
        if dry_run:
            action = case.action if case.action == "already done" else f"would be {case.action}"
            logger.info("%s: %s. %s", title, action, case.message)
        elif case.message and not case.failed:
            logger.warning("%s: %s", case.name, case.message)
    for notice in result.notices:
        logger.warning("%s", notice)
    listed = result.skipped if dry_run else result.skipped[:LISTED_SKIPS]
    for line in listed:
        logger.info("Skipped %s", line)
    if dry_run:
        logger.info("This was a dry run: nothing was written.")
        return
    verb = "measured" if any(case.action == "measured" for case in result.cases) else "segmented"
    logger.info(
        "%d %s, %d already done%s, %d refused, %d skipped; %d to look at first.%s",
        *(result.done, verb, result.already_done, f" ({result.corrected} corrected)" if result.corrected else ""),
        *(sum(case.failed for case in result.cases), len(result.skipped), result.flagged),
        f" See {result.report}" if result.report else "",
    )
