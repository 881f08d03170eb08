"""Decides, by running PyTorch, whether a program is faulty and whether a rewrite harms it."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from tools.fuzz.execution import Execution, compare_executions, run_program
from tools.fuzz.observations import contains_nan
from tools.fuzz.program import Program
from tools.fuzz.rewriting import RewriteResult, rewrite_program


class InvalidProgramError(Exception):
    """The program raises an exception unrelated to in-place writes, or computes NaN."""


class HarmKind(StrEnum):
    CHANGED_RESULT = "changed result"  # differs from the reference under the same hooks
    NEW_FAULT = "new fault"  # the original was correct without hooks, and the edit is not


@dataclass(frozen=True)
class Harm:
    kind: HarmKind
    description: str


@dataclass(frozen=True)
class Baseline:
    """The original program in one configuration."""

    reference: Execution  # partial if PyTorch forbids the write even under the hooks
    is_faulty: bool


@dataclass(frozen=True)
class RewriteVerdict:
    rewrite: RewriteResult
    is_edited: bool
    is_correct: bool  # the result runs without hooks and matches the reference
    harm: Harm | None
    has_missed_fault: bool = False  # still faulty, though every reported error is fixed


@dataclass(frozen=True)
class OracleVerdict:
    program: Program
    is_faulty: bool
    default: RewriteVerdict  # `--write`
    everything: RewriteVerdict  # `--all --write`

    @property
    def by_command(self) -> dict[str, RewriteVerdict]:
        return {"--write": self.default, "--all --write": self.everything}

    @property
    def is_reported(self) -> bool:
        return bool(self.default.rewrite.error_rules)

    @property
    def is_latent(self) -> bool:
        """Only silent overwrites are reported, and this program's data does not show them."""
        return not self.is_faulty and set(self.default.rewrite.error_rules) == {"silent-overwrite"}


def run_baselines(program: Program) -> list[Baseline]:
    """Run `program` with and without cloning hooks, in each of its configurations."""
    baselines = []
    for configuration in program.configurations:
        reference = run_program(program, configuration, clone_saved=True)
        if reference.exception and not reference.raised_inplace_error:
            raise InvalidProgramError(reference.exception)
        if any(map(contains_nan, reference.observations)):
            raise InvalidProgramError("an observed value is NaN")
        is_faulty = bool(reference.exception) or bool(
            compare_executions(reference, run_program(program, configuration, clone_saved=False))
        )
        baselines.append(Baseline(reference, is_faulty))
    return baselines


def evaluate_program(program: Program, baselines: list[Baseline], directory: Path) -> OracleVerdict:
    """Rewrite `program` in both modes, with `directory` as the project, and evaluate each."""
    default = rewrite_program(program, directory, everything=False)
    everything = rewrite_program(program, directory, everything=True)
    default_verdict = evaluate_rewrite(program, baselines, default)
    return OracleVerdict(
        program,
        any(baseline.is_faulty for baseline in baselines),
        default_verdict,
        default_verdict
        if everything == default
        else evaluate_rewrite(program, baselines, everything),
    )


def evaluate_rewrite(
    original: Program, baselines: list[Baseline], rewrite: RewriteResult
) -> RewriteVerdict:
    edited = rewrite.program
    if edited == original:
        is_correct = not any(baseline.is_faulty for baseline in baselines)
        return RewriteVerdict(rewrite, is_edited=False, is_correct=is_correct, harm=None)

    harm, is_correct, has_missed_fault = None, True, False
    for configuration, baseline in zip(original.configurations, baselines, strict=True):
        hooked = run_program(edited, configuration, clone_saved=True)
        if difference := compare_executions(baseline.reference, hooked):
            harm, is_correct = Harm(HarmKind.CHANGED_RESULT, difference), False
            break
        plain = run_program(edited, configuration, clone_saved=False)
        difference = (
            f"raises {plain.exception}" if plain.exception else compare_executions(hooked, plain)
        )
        if not difference:
            continue
        is_correct = False
        # Code after a forbidden write never ran in the original, so it may be invalid.
        is_conclusive = plain.raised_inplace_error or not baseline.reference.exception
        if not baseline.is_faulty:
            harm = Harm(HarmKind.NEW_FAULT, difference)
        elif rewrite.fixed_all_errors and is_conclusive:
            has_missed_fault = True
    return RewriteVerdict(rewrite, True, is_correct, harm, has_missed_fault)
