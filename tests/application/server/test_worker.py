"""Cancellation of jobs, and the lifetime of the server's processes."""

import asyncio
import gc
import os
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor
from functools import partial

import pytest
import pytest_asyncio

from inplace_fix.api.static_check import check
from inplace_fix.server.worker import Worker

from ..samples import FAULT
from .editor import TIMEOUT_SECONDS


def analyze_forever(marker_path):
    path = marker_path.with_name("a.py")
    path.write_text(FAULT)
    while True:
        check(path)  # without a progress callback, so only the interpreter can be interrupted
        marker_path.touch()


def sleep_forever(marker_path):
    marker_path.touch()
    while True:
        time.sleep(1)


def freeze_garbage():
    """Leave cycles that only a full collection frees, as a cancelled analysis does."""
    cycles = [[] for _ in range(200_000)]
    for cycle in cycles:
        cycle.append(cycle)
    gc.freeze()
    return sys.getallocatedblocks()


@pytest_asyncio.fixture
async def worker():
    instance = Worker(cancel_timeout=5, niceness=0)
    yield instance
    instance.stop_process()


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("job", "is_cooperative"), [(analyze_forever, True), (sleep_forever, False)]
)
async def test_cancelled_job_is_killed_only_if_it_continues(worker, project, job, is_cooperative):
    process_id, marker_path = await worker.run_job(os.getpid), project / "started"
    task = asyncio.create_task(worker.run_job(partial(job, marker_path)))
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while not marker_path.exists():
            await asyncio.sleep(0.01)
        task.cancel()
        assert (await worker.run_job(os.getpid) == process_id) == is_cooperative


@pytest.mark.asyncio
async def test_job_that_is_cancelled_before_it_starts_does_not_affect_the_next(worker):
    for index in range(200):
        task = asyncio.create_task(worker.run_job(os.getpid))
        await asyncio.sleep(0)
        task.cancel()
        assert await worker.run_job(partial(abs, -index)) == index


@pytest.mark.asyncio
async def test_dead_process_is_replaced(worker):
    with pytest.raises(BrokenExecutor):
        await worker.run_job(partial(os._exit, 1))
    assert await worker.run_job(partial(abs, -1)) == 1


def test_server_exits_when_its_input_closes():
    command = [sys.executable, "-m", "inplace_fix", "server", "--stdio"]
    process = subprocess.run(command, input=b"", capture_output=True, timeout=TIMEOUT_SECONDS)
    assert (process.returncode, process.stdout, process.stderr) == (0, b"", b"")


def test_other_commands_do_not_import_pygls():
    command = [sys.executable, "-X", "importtime", "-m", "inplace_fix", "."]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "click" in imports
    assert "pygls" not in imports
    assert "lsprotocol" not in imports


@pytest.mark.asyncio
async def test_frozen_garbage_does_not_accumulate(worker):
    block_counts = [await worker.run_job(freeze_garbage) for _ in range(5)]
    assert max(block_counts) < 1.5 * block_counts[0]
