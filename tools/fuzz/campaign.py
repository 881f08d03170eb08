"""Generates and evaluates one valid program for each seed."""

import random
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from tools.fuzz.generators import generate_program
from tools.fuzz.oracle import InvalidProgramError, OracleVerdict, evaluate_program, run_baselines

MAX_ATTEMPTS = 100_000


@dataclass(frozen=True)
class SeedResult:
    seed: int
    discarded_count: int
    verdict: OracleVerdict


def fuzz_seed(seed: int, required_features: Sequence[str] = ()) -> SeedResult:
    """Evaluate the first valid program from `seed` that has `required_features`."""
    rng = random.Random(seed)
    discarded_count = 0
    for _ in range(MAX_ATTEMPTS):
        program = generate_program(rng)
        feature_list = "\n".join(program.features)
        if not all(feature in feature_list for feature in required_features):
            continue
        try:
            baselines = run_baselines(program)
        except InvalidProgramError:
            discarded_count += 1
            continue
        with tempfile.TemporaryDirectory() as directory:
            verdict = evaluate_program(program, baselines, Path(directory))
        return SeedResult(seed, discarded_count, verdict)
    raise LookupError(
        f"no valid program with features {list(required_features)} in {MAX_ATTEMPTS} attempts"
    )


def fuzz_seeds(
    seeds: range, job_count: int = 1, required_features: Sequence[str] = ()
) -> Iterator[SeedResult]:
    task = partial(fuzz_seed, required_features=required_features)
    if job_count == 1:
        yield from map(task, seeds)
        return
    with ProcessPoolExecutor(job_count, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        yield from pool.map(task, seeds, chunksize=20, buffersize=4 * job_count)
