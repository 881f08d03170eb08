"""Time per step and peak memory of `watch()` on fault-free models, compared with anomaly mode.

Time is CPU time, with the three modes alternating in one process. Each memory measurement uses a
separate process. Run with OMP_NUM_THREADS=1.
"""

import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from torch import nn

import inplace_fix

LONG_RUN_STEPS = 10_000
STEPS_PER_ROUND = 3  # timed steps per mode, after one warm-up step


def create_cnn(width: int, size: int, batch: int) -> tuple[nn.Module, torch.Tensor]:
    layers: list[nn.Module] = []
    for inputs in (3, width, width, width):
        layers += [nn.Conv2d(inputs, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(True)]
    return nn.Sequential(*layers), torch.randn(batch, 3, size, size)


class UnrolledGRU(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(width, width)

    def forward(self, sequence: torch.Tensor) -> torch.Tensor:
        hidden = torch.zeros_like(sequence[0])
        for row in sequence:
            hidden = self.cell(row, hidden)
        return hidden


def create_rnn(width: int, batch: int) -> tuple[nn.Module, torch.Tensor]:
    return UnrolledGRU(width), torch.randn(50, batch, width)


def create_transformer(width: int, length: int, batch: int) -> tuple[nn.Module, torch.Tensor]:
    layers = [nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True) for _ in range(2)]
    return nn.Sequential(*layers), torch.randn(batch, length, width)


# Each model's factory and its number of rounds.
MODELS: dict[str, tuple[Callable[[], tuple[nn.Module, torch.Tensor]], int]] = {
    "small CNN": (lambda: create_cnn(8, 16, 4), 60),
    "small RNN": (lambda: create_rnn(32, 8), 20),
    "small transformer": (lambda: create_transformer(32, 16, 4), 40),
    "large CNN": (lambda: create_cnn(32, 64, 32), 5),
    "large RNN": (lambda: create_rnn(512, 128), 3),
    "large transformer": (lambda: create_transformer(256, 128, 16), 5),
}
MODES: dict[str, Callable[[], AbstractContextManager[object]]] = {
    "plain": nullcontext,
    "anomaly": lambda: torch.autograd.detect_anomaly(check_nan=False),
    "watch": inplace_fix.watch,
}


def create_training_step(name: str) -> Callable[[], None]:
    torch.manual_seed(0)
    model, inputs = MODELS[name][0]()
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def run_step() -> None:
        optimizer.zero_grad()
        model(inputs).square().mean().backward()
        optimizer.step()

    return run_step


def measure_times(name: str) -> tuple[float, float, float]:
    """Return a plain step's seconds, and the median ratios of anomaly mode and `watch` to it."""
    step = create_training_step(name)
    seconds: dict[str, list[float]] = {mode: [] for mode in MODES}
    for _ in range(MODELS[name][1]):
        for mode, context in MODES.items():
            with context():
                step()
                started = time.process_time()
                for _ in range(STEPS_PER_ROUND):
                    step()
                seconds[mode].append((time.process_time() - started) / STEPS_PER_ROUND)

    def compute_ratio(mode: str) -> float:
        return statistics.median(
            a / b for a, b in zip(seconds[mode], seconds["plain"], strict=True)
        )

    return statistics.median(seconds["plain"]), compute_ratio("anomaly"), compute_ratio("watch")


def print_peaks(name: str, mode: str, steps: int) -> None:
    """Print the peak RSS in MiB at the start, after a tenth of the steps, and after all."""
    step = create_training_step(name)
    with MODES[mode]():
        for step_count in range(steps + 1):
            if step_count in (0, max(steps // 10, 1), steps):
                status = Path("/proc/self/status").read_text()
                print(int(status.partition("VmHWM:")[2].split()[0]) / 1024)
            if step_count < steps:
                step()


def measure_peaks(name: str, mode: str, steps: int) -> list[float]:
    command = [sys.executable, __file__, name, mode, str(steps)]
    # By default glibc keeps freed tensors resident, by amounts that vary from run to run.
    environment = {**os.environ, "MALLOC_MMAP_THRESHOLD_": "65536"}
    return list(map(float, subprocess.check_output(command, text=True, env=environment).split()))


def main() -> None:
    print(f"torch {torch.__version__}, {torch.get_num_threads()} thread(s)\n")
    print("| model | plain step | anomaly mode | watcher | share of anomaly's added time |")
    print("|---|---|---|---|---|")
    for name in MODELS:
        plain, anomaly, watched = measure_times(name)
        share = f"{(watched - 1) / (anomaly - 1):.0%}" if name.startswith("small") else ""
        print(f"| {name} | {plain * 1e3:.1f} ms | {anomaly:.2f}x | {watched:.2f}x | {share} |")
    print("\n| model | plain peak | watched peak | ratio | of what training adds |")
    print("|---|---|---|---|---|")
    for name in (name for name in MODELS if name.startswith("large")):
        (base, _, plain), (start, _, watched) = (
            measure_peaks(name, m, 3) for m in ("plain", "watch")
        )
        ratios = f"{watched / plain:.2f}x | {(watched - start) / (plain - base):.2f}x"
        print(f"| {name} | {plain:.0f} MiB | {watched:.0f} MiB | {ratios} |")
    _, early, late = measure_peaks("small transformer", "watch", LONG_RUN_STEPS)
    print(
        f"\nwatched small transformer: peak {early:.1f} MiB after {LONG_RUN_STEPS // 10:,} steps,"
    )
    print(f"{late:.1f} MiB after {LONG_RUN_STEPS:,}")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Anomaly Detection has been enabled")
    if len(sys.argv) > 1:
        print_peaks(sys.argv[1], sys.argv[2], int(sys.argv[3]))
    else:
        main()
