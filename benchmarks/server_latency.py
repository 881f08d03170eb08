"""Latency of `inplace-fix server`, measured at a client, and its memory over 1,000 edits.

python benchmarks/server_latency.py DIRECTORY [--edits 1000] [--files 10] [--open-files-only]

It opens random files that have a `forward`. In random functions, it inserts two lines with a fault,
changes one of them, and deletes them again. Memory is read from /proc. No source file is written.
"""

import argparse
import ast
import asyncio
import os
import random
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from lsprotocol import types
from pygls.lsp.client import LanguageClient

from inplace_fix.server.handlers import WAIT_UNTIL_IDLE
from inplace_fix_analysis.source import split_lines

KEYSTROKE_SECONDS = 0.1
PAUSE_SECONDS = 1.0  # after every tenth edit, so that edits also interrupt the slower checks
ROUND_COUNT = 5  # memory is sampled after each


class Editor:
    def __init__(self) -> None:
        self.client = LanguageClient("benchmark", "1")
        self.version = 0
        self._publications: list[tuple[float, list[int]]] = []  # arrival time and flagged lines
        self._has_publication = asyncio.Event()

        @self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)
        def record_publication(params: types.PublishDiagnosticsParams) -> None:
            if params.version == self.version:
                lines = [diagnostic.range.start.line for diagnostic in params.diagnostics]
                self._publications.append((time.perf_counter(), lines))
                self._has_publication.set()

    async def change_file(self, path: Path, text: str, line: int, is_faulty: bool) -> float | None:
        """Return the seconds until the diagnostics for `text` flag `line`, or no longer do.

        Return None if they still disagree with `is_faulty` after the check of the file.
        """
        self.version += 1
        self._publications.clear()
        self._has_publication.clear()
        identifier = types.VersionedTextDocumentIdentifier(self.version, path.as_uri())
        change = types.TextDocumentContentChangeWholeDocument(text)
        start = time.perf_counter()
        self.client.text_document_did_change(
            types.DidChangeTextDocumentParams(identifier, [change])
        )
        await self._has_publication.wait()
        if (line in self._publications[0][1]) != is_faulty:
            await self.measure_quick_fix(path, line)  # which waits for that check
        arrivals = (end for end, lines in self._publications if (line in lines) == is_faulty)
        return next((end - start for end in arrivals), None)

    async def measure_quick_fix(self, path: Path, line: int) -> float:
        position = types.Position(line, 0)
        params = types.CodeActionParams(
            types.TextDocumentIdentifier(path.as_uri()),
            types.Range(position, position),
            types.CodeActionContext([], [types.CodeActionKind.QuickFix]),
        )
        start = time.perf_counter()
        await self.client.text_document_code_action_async(params)
        return time.perf_counter() - start

    async def measure_until_idle(self) -> float:
        start = time.perf_counter()
        await self.client.protocol.send_request_async(WAIT_UNTIL_IDLE, {})
        return time.perf_counter() - start


def list_insertion_points(text: str) -> list[tuple[int, str]]:
    """Return the line index and indentation of each `return` that ends a `forward`."""
    functions = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.FunctionDef))
    return [
        (last.lineno - 1, " " * last.col_offset)
        for node in functions
        if node.name == "forward" and isinstance(last := node.body[-1], ast.Return)
    ]


def generate_edits(text: str, generator: random.Random) -> Iterator[tuple[str, str, int]]:
    """Yield the kind of each edit, the new text, and the index of the write's line."""
    lines, points = split_lines(text), list_insertion_points(text)
    while True:
        index, indent = generator.choice(points)
        for kind in ("insert", "change"):
            fault = [
                f"{indent}probe = torch.ones(2, requires_grad=True).exp()\n",
                f"{indent}probe += {generator.random()}; return probe\n",
            ]
            yield kind, "".join([*lines[:index], *fault, *lines[index:]]), index + 1
        yield "delete", text, index + 1


def read_megabytes(process_id: int) -> list[int]:
    """Return the resident size of each descendant of a process."""
    sizes = []
    for children in Path(f"/proc/{process_id}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, children.read_text().split()):
                pages = int(Path(f"/proc/{child}/statm").read_text().split()[1])
                sizes += [pages * os.sysconf("SC_PAGE_SIZE") >> 20, *read_megabytes(child)]
    return sizes


def print_latencies(name: str, seconds: list[float]) -> None:
    median, p95 = (statistics.quantiles(seconds, n=20, method="inclusive")[i] for i in (9, 18))
    print(
        f"{name} ({len(seconds)}): median {median * 1000:.0f} ms, p95 {p95 * 1000:.0f} ms, "
        f"maximum {max(seconds) * 1000:.0f} ms"
    )


async def run_benchmark(
    directory: Path, edit_count: int, file_count: int, is_workspace: bool
) -> None:
    generator, editor = random.Random(0), Editor()
    texts = {path: path.read_text() for path in sorted(directory.rglob("*.py"))}
    paths = [
        path for path, text in texts.items() if "def forward" in text and "import torch\n" in text
    ]
    generator.shuffle(paths)
    paths = [*islice((path for path in paths if list_insertion_points(texts[path])), file_count)]
    print("lines of the edited files:", sorted(texts[path].count("\n") for path in paths))

    client = editor.client
    await client.start_io(sys.executable, "-P", "-m", "inplace_fix", "server")
    capabilities = types.ClientCapabilities()
    root_uri = directory.as_uri() if is_workspace else None
    await client.initialize_async(types.InitializeParams(capabilities, root_uri=root_uri))
    client.initialized(types.InitializedParams())
    print(f"first check of the workspace: {await editor.measure_until_idle():.1f} s")
    for path in paths:
        item = types.TextDocumentItem(path.as_uri(), "python", 0, texts[path])
        client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        await asyncio.sleep(PAUSE_SECONDS * 2)
    await editor.measure_until_idle()

    edits = {path: generate_edits(texts[path], generator) for path in paths}
    latencies: dict[str, list[float]] = defaultdict(list)
    for index in range(edit_count):
        path = paths[index // 9 % len(paths)]
        kind, text, line = next(edits[path])
        seconds = await editor.change_file(path, text, line, kind != "delete")
        if seconds is not None:
            latencies[kind].append(seconds)
        if index % 30 == 4:
            latencies["quick fix"].append(await editor.measure_quick_fix(path, line))
        await asyncio.sleep(PAUSE_SECONDS if index % 10 == 9 else KEYSTROKE_SECONDS)
        if (index + 1) % (edit_count // ROUND_COUNT) == 0:
            await editor.change_file(path, f"{text}# {index}\n", -1, False)
            seconds = await editor.measure_until_idle()
            sizes = read_megabytes(os.getpid())
            print(
                f"after {index + 1} edits: idle in {seconds:.1f} s, {sum(sizes)} MiB {sizes}, "
                f"load average {os.getloadavg()[0]:.1f}",
                flush=True,
            )
            await editor.change_file(path, text, -1, False)

    measured = latencies["insert"] + latencies["change"] + latencies["delete"]
    print_latencies("all edits", measured)
    for kind, seconds_list in latencies.items():
        print_latencies(kind, seconds_list)
    print(f"edits whose fault the check of the file did not report: {edit_count - len(measured)}")
    await client.shutdown_async(None)
    client.exit(None)
    await client.stop()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--edits", type=int, default=1000)
    parser.add_argument("--files", type=int, default=10)
    parser.add_argument("--open-files-only", action="store_true", help="open no workspace")
    arguments = parser.parse_args()
    asyncio.run(
        run_benchmark(
            arguments.directory.resolve(),
            arguments.edits,
            arguments.files,
            not arguments.open_files_only,
        )
    )
