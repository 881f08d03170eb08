"""Search random programs for one that a safe fix changes. Exits 1 on harm or an internal error."""

import argparse
import sys
import time
from pathlib import Path

import torch

from tools.fuzz.campaign import fuzz_seeds
from tools.fuzz.report import Summary, format_failure, save_failure


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first program")
    parser.add_argument("--count", type=int, default=1000, help="the number of programs")
    parser.add_argument("--jobs", type=int, default=1, help="the number of worker processes")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save failing programs in DIR")
    parser.add_argument(
        "--feature",
        action="append",
        default=[],
        metavar="TEXT",
        help="require a feature whose name contains TEXT; changes the program of each seed",
    )
    arguments = parser.parse_args()
    if arguments.count < 1 or arguments.jobs < 1:
        parser.error("--count and --jobs must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    torch.set_num_threads(1)  # the tensors have 16 elements
    seeds = range(arguments.seed, arguments.seed + arguments.count)
    summary, start_time = Summary(), time.monotonic()
    for result in fuzz_seeds(seeds, arguments.jobs, arguments.feature):
        summary.add_result(result)
        if failure := format_failure(result):
            print(failure, flush=True)
            if arguments.keep:
                save_failure(result, arguments.keep)
    print(summary.format_table())
    print(f"{summary.programs / (time.monotonic() - start_time):.1f} programs per second")
    return int(bool(summary.harmed or summary.internal_errors))


if __name__ == "__main__":
    sys.exit(main())
