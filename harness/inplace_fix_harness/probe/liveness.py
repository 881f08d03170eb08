"""Liveness analysis on bytecode: which variables a suspended frame can still read."""

import dis
from collections.abc import Iterator
from types import CodeType, FrameType

_JUMPS = frozenset(dis.hasjrel)
_NO_FALL_THROUGH = frozenset(
    {"JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"}
    | {"RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"}
)
_REFLECTION = frozenset({"locals", "vars", "globals", "eval", "exec"})


def find_live_variables(frame: FrameType) -> set[str]:
    """Return the variables that some path reads before assigning, or that other code can read."""
    code = frame.f_code
    if not _REFLECTION.isdisjoint(code.co_names):
        return set(frame.f_locals)
    instructions = list(dis.get_instructions(code))
    indices = {instruction.offset: index for index, instruction in enumerate(instructions)}
    live_before: list[frozenset[str]] = [frozenset()] * (len(instructions) + 1)
    has_changed = True
    while has_changed:
        has_changed = False
        for index, instruction in reversed(list(enumerate(instructions))):
            live = frozenset[str]()
            if instruction.opname not in _NO_FALL_THROUGH:
                live = live_before[index + 1]
            if instruction.opcode in _JUMPS:
                live |= live_before[indices[instruction.argval]]
            live = _apply_instruction(instruction, live)
            has_changed |= live != live_before[index]
            live_before[index] = live
    current = max(index for offset, index in indices.items() if offset <= frame.f_lasti)
    shared = _iterate_global_reads(code) if frame.f_locals is frame.f_globals else ()
    return {*live_before[current], *code.co_cellvars, *code.co_freevars, *shared}


def _apply_instruction(instruction: dis.Instruction, live: frozenset[str]) -> frozenset[str]:
    """The variables that are live before `instruction`, given those that are live after it."""
    name, argument = instruction.opname, instruction.argval
    if name == "STORE_FAST_LOAD_FAST":
        return (live | {argument[1]}) - {argument[0]}
    variables = argument if isinstance(argument, tuple) else (argument,)
    if name.startswith(("STORE_FAST", "STORE_NAME", "STORE_GLOBAL")):
        return live.difference(variables)
    if name.startswith(("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL")):
        return live.union(variables)
    return live


def _iterate_global_reads(module: CodeType) -> Iterator[str]:
    """The globals that the functions and classes of a module read."""
    for code in module.co_consts:
        if isinstance(code, CodeType):
            instructions = dis.get_instructions(code)
            yield from (i.argval for i in instructions if i.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
            yield from _iterate_global_reads(code)
