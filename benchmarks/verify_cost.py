"""Measure the time and peak memory of `inplace-fix verify` against one plain run (Linux).

    python benchmarks/verify_cost.py --python ENV/bin/python

ENV needs torchvision and transformers, and not inplace-fix. The original has a fault, so its whole
graph is preserved; the plain run is of the fixed version.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LOOP = """
optimizer = {optimizer}
for _ in range({steps}):
    optimizer.zero_grad()
    loss = {loss}
    weight = (loss / 100).sigmoid()
    {update}
    (weight * loss).backward()
    optimizer.step()
    print(loss.item())
"""
MODELS = {
    "resnet50": (
        "import torch, torchvision\nmodel = torchvision.models.resnet50()\n",
        "torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)",
        "torch.nn.functional.cross_entropy("
        "model(torch.randn(4, 3, 224, 224)), torch.randint(1000, (4,)))",
    ),
    "gpt2-small-4-layers": (
        "import torch\nfrom transformers import GPT2Config, GPT2LMHeadModel\n"
        "config = GPT2Config(vocab_size=8000, n_embd=256, n_layer=4, n_head=4)\n"
        "model = GPT2LMHeadModel(config)\n",
        "torch.optim.AdamW(model.parameters(), lr=1e-4)",
        "model(tokens := torch.randint(8000, (8, 128)), labels=tokens).loss",
    ),
}


def get_resident_bytes(pid: int) -> int:
    """Return the resident memory of `pid` and all its descendants."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return 0
    children = map(int, " ".join(lists).split())
    return pages * os.sysconf("SC_PAGE_SIZE") + sum(map(get_resident_bytes, children))


def measure_command(command: list[str], directory: Path) -> tuple[float, int]:
    """Return the seconds and the total peak memory of all processes, sampled every 20 ms."""
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(command, cwd=directory, stdout=output, stderr=output)
        while process.poll() is None:
            peak = max(peak, get_resident_bytes(process.pid))
            time.sleep(0.02)
        output.seek(0)
        printed = output.read()
        if process.returncode or ("verify" in command and "\nrepaired:" not in printed):
            sys.exit(printed)
        return time.perf_counter() - started, peak


def benchmark_model(name: str, python: str, steps: int, repeats: int, directory: Path) -> str:
    setup, optimizer, loss = MODELS[name]
    for version, update in (("old", "weight += 1"), ("new", "weight = weight + 1")):
        (directory / version).mkdir(exist_ok=True)
        loop = LOOP.format(optimizer=optimizer, steps=steps, loss=loss, update=update)
        (directory / version / "train.py").write_text(setup + loop)
    plain = [python, "train.py"]
    verify = [sys.executable, "-m", "inplace_fix", "verify", "--against", "../old"]
    verify += ["--steps", str(steps), "--", *plain]
    measure_command([python, "-c", setup], directory)  # warms the file cache
    rounds = [
        [measure_command(c, directory / "new") for c in (plain, verify)] for _ in range(repeats)
    ]
    (plain_time, plain_peak), (verify_time, peak) = (
        map(statistics.median, zip(*samples, strict=True)) for samples in zip(*rounds, strict=True)
    )
    return (
        f"| {name} | {plain_time:.1f} s | {verify_time:.1f} s | {verify_time / plain_time:.2f} "
        f"| {plain_peak / 2**20:.0f} MiB | {peak / 2**20:.0f} MiB | {peak / plain_peak:.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=sys.executable, help="runs the models")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--repeats", type=int, default=3, help="the median is reported")
    parser.add_argument("--model", action="append", choices=list(MODELS))
    arguments = parser.parse_args()
    print("| Model | Plain | verify | Ratio | Plain peak | verify peak | Ratio |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.model or MODELS:
        with tempfile.TemporaryDirectory() as directory:
            row = benchmark_model(
                name, arguments.python, arguments.steps, arguments.repeats, Path(directory)
            )
        print(row, flush=True)
    print(f"\nload average over the last five minutes: {os.getloadavg()[1]:.1f}")


if __name__ == "__main__":
    main()
