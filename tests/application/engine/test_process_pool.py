"""Worker processes, and the process state that a library call must leave unchanged."""

import os
import subprocess
import sys

import pytest

from inplace_fix.engine.parallel_executor import MIN_TASKS_FOR_POOL

from ..samples import FAULT, write_file


@pytest.fixture
def run_script(monkeypatch):
    """Run a script beside `code/`, which has enough faulty files for a pool; return its words."""
    monkeypatch.setenv("PYTHON_CPU_COUNT", "2")
    for index in range(MIN_TASKS_FOR_POOL):
        write_file(f"code/m{index}.py", FAULT)

    def run_and_split_output(script):
        command = [sys.executable, write_file("script.py", "import inplace_fix\n" + script)]
        return subprocess.run(
            command, stdout=subprocess.PIPE, text=True, timeout=120
        ).stdout.split()

    return run_and_split_output


@pytest.mark.parametrize("is_gc_enabled", [True, False])
def test_library_call_does_not_change_process_state(run_script, is_gc_enabled):
    script = (
        "import gc, signal, sys, threading\n"
        "def get_state():\n"
        "    handlers = [signal.getsignal(number) for number in signal.valid_signals()]\n"
        "    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())\n"
        "    collector = gc.isenabled(), gc.get_freeze_count(), gc.get_threshold()\n"
        "    interpreter = sys.modules['__main__'], sys.getrecursionlimit()\n"
        "    return handlers, mask, collector, interpreter, threading.active_count()\n"
        f"if not {is_gc_enabled}:\n"
        "    gc.disable()\n"
        "events, states = set(), [get_state()]\n"
        "sys.addaudithook(lambda event, arguments: events.add(event))\n"
        "result = inplace_fix.check('code', progress=lambda *_: states.append(get_state()))\n"
        "print(len(result.findings), all(state == get_state() for state in states))\n"
        "print('os.fork' in events or 'multiprocessing' in sys.modules)\n"
    )
    assert run_script(script) == [str(MIN_TASKS_FOR_POOL), "True", "False"]


def test_spawned_workers_do_not_rerun_command_line(run_script):
    script = (
        "import runpy, sys\n"
        "from inplace_fix.engine import process_pool\n"
        "process_pool.START_METHOD = 'spawn'\n"
        "print('started', flush=True)\n"
        "sys.argv[1:] = ['--format=concise', 'code']\n"
        "runpy.run_module('inplace_fix', run_name='__main__', alter_sys=True)\n"
    )
    words = run_script(script)
    assert words.count("started") == 1
    assert words.count("error[overwritten-saved-tensor]") == MIN_TASKS_FOR_POOL


def test_daemon_process_runs_tasks_without_workers(run_script):
    script = (
        "import multiprocessing\n"
        "multiprocessing.current_process().daemon = True\n"
        "print(len(inplace_fix.check('code', processes=2).findings))\n"
    )
    assert run_script(script) == [str(MIN_TASKS_FOR_POOL)]


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_workers_exit_when_parent_is_killed(run_script):
    """The workers inherit standard output, so reading it to the end waits for them."""
    script = (
        "import multiprocessing, os\n"
        "def kill_parent(completed, total):\n"
        "    print(len(multiprocessing.active_children()), flush=True)\n"
        "    os.kill(os.getpid(), 9)\n"
        "inplace_fix.check('code', progress=kill_parent, processes=2)\n"
    )
    assert run_script(script) == ["2"]


@pytest.mark.skipif(os.name != "posix", reason="needs process groups")
def test_only_parent_handles_sigint(run_script):
    script = (
        "import os, signal, sys, time\n"
        "from inplace_fix.cli.main import main\n"
        "from inplace_fix.engine import pipeline\n"
        "os.setpgrp()\n"
        "os.dup2(1, 2)\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "interrupt = lambda *_: (os.killpg(0, signal.SIGINT), time.sleep(60))\n"
        "pipeline.StaticCheckPipeline._find_rewritable_writes = interrupt\n"
        "sys.argv[1:] = ['code']\n"
        "main()\n"
    )
    assert run_script(script) == ["error:", "interrupted"]
