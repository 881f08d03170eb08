"""Counts results, and formats or saves the programs that show a failure."""

import difflib
from dataclasses import dataclass
from pathlib import Path

from tools.fuzz.campaign import SeedResult


@dataclass
class Summary:
    programs: int = 0
    discarded: int = 0
    faulty: int = 0
    true_positives: int = 0
    false_positives: int = 0
    edited_by_default: int = 0
    edited_by_all: int = 0
    repaired: int = 0
    missed_faults: int = 0
    harmed: int = 0
    harmed_by_default: int = 0
    internal_errors: int = 0

    def add_result(self, result: SeedResult) -> None:
        verdict = result.verdict
        default, everything = verdict.default, verdict.everything
        self.programs += 1
        self.discarded += result.discarded_count
        self.faulty += verdict.is_faulty
        self.true_positives += verdict.is_reported and verdict.is_faulty
        self.false_positives += verdict.is_reported and not verdict.is_faulty
        self.edited_by_default += default.is_edited
        self.edited_by_all += everything.is_edited
        self.repaired += verdict.is_faulty and default.is_correct
        self.missed_faults += default.has_missed_fault
        self.harmed += bool(default.harm or everything.harm)
        self.harmed_by_default += bool(default.harm)
        self.internal_errors += any(v.rewrite.internal_error for v in (default, everything))

    def format_table(self) -> str:
        reported_count = self.true_positives + self.false_positives
        rows = [
            ("healthy", self.programs - self.faulty, self.programs),
            ("faulty", self.faulty, self.programs),
            ("reported", reported_count, self.programs),
            ("true positives (precision)", self.true_positives, reported_count),
            ("true positives (recall)", self.true_positives, self.faulty),
            ("edited under --write", self.edited_by_default, self.programs),
            ("edited under --all --write", self.edited_by_all, self.programs),
            ("faulty and repaired", self.repaired, self.faulty),
            ("fixed, but a fault missed", self.missed_faults, self.faulty),
            ("harmed", self.harmed, self.programs),
            ("harmed under --write", self.harmed_by_default, self.programs),
            ("internal errors", self.internal_errors, self.programs),
        ]
        lines = [f"{'programs':<27}{self.programs:>7}  ({self.discarded} more discarded)"]
        lines += [
            f"{name:<27}{count:>7}  {count / (total or 1):6.1%}" for name, count, total in rows
        ]
        return "\n".join(lines)


def format_failure(result: SeedResult) -> str | None:
    """The first harm or internal error in `result`, with the features and the diff."""
    original = result.verdict.program
    for command, verdict in result.verdict.by_command.items():
        if verdict.harm:
            reason = f"{verdict.harm.kind}: {verdict.harm.description}"
        elif verdict.rewrite.internal_error:
            reason = f"internal error: {verdict.rewrite.internal_error}"
        else:
            continue
        before, after = original.source.splitlines(), verdict.rewrite.program.source.splitlines()
        lines = [
            f"seed {result.seed}, {command}: {reason}",
            f"features: {', '.join(original.features)}",
            *difflib.unified_diff(before, after, "original", "edited", lineterm=""),
        ]
        return "\n".join(lines) + "\n"
    return None


def save_failure(result: SeedResult, output_directory: Path) -> None:
    """Write the original, each edited version and the report under `output_directory/SEED`."""
    verdict = result.verdict
    original = verdict.program
    files = {
        f"original{original.suffix}": original.serialize(),
        "driver.py": original.driver,
        "report.txt": format_failure(result),
    }
    for name, rewrite_verdict in {"write": verdict.default, "all": verdict.everything}.items():
        if rewrite_verdict.is_edited:
            files[f"after_{name}{original.suffix}"] = rewrite_verdict.rewrite.program.serialize()
    directory = output_directory / str(result.seed)
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        if text:
            (directory / name).write_text(text)
