"""Writes that may break code outside the project: a caller, or a layer that was not analyzed."""

import ast
import re
from collections.abc import Iterator

from inplace_fix_analysis.checks.registry import register_check
lazy from inplace_fix_analysis.ast_utils import RESHAPING_METHODS, get_called_name, is_in_place_name
lazy from inplace_fix_analysis.checks.clone_sites import find_clone_sites, iterate_possible_saves
lazy from inplace_fix_analysis.checks.context import CheckContext
lazy from inplace_fix_analysis.checks.locations import create_finding, create_location
lazy from inplace_fix_analysis.domain.events import SaveEvent, WriteEvent
lazy from inplace_fix_analysis.domain.frames import EvaluationSite, Frame
lazy from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
lazy from inplace_fix_analysis.domain.reachability import get_reachable_tensors
lazy from inplace_fix_analysis.domain.storage import Origin
lazy from inplace_fix_analysis.domain.values import Instance, TensorValue
lazy from inplace_fix_analysis.findings import Finding, RelatedLocation, Role, Severity
lazy from inplace_fix_analysis.interpreter.unknown_values import UNKNOWN_LAYER
lazy from inplace_fix_analysis.project.naming_heuristics import (
    INPUT_FREE_LAYER,
    NON_SAVING_LAYER,
    UNACTIVATED_LAYER,
    is_no_grad_name,
)
lazy from inplace_fix_analysis.rules import Rule
lazy from inplace_fix_analysis.source import Span
lazy from inplace_fix_analysis.write_facts import WriteKind

RULES = {
    "overwritten-argument": (
        "this write changes the caller's tensor",
        "A forward method or a loss overwrites the inputs or labels that it was given. The caller "
        "sees the change, which corrupts reused data and breaks backward if the tensor was saved.",
    ),
    "write-to-foreign-input": (
        "this write changes the input of a layer or loss that could not be analyzed",
        "Almost every layer and loss saves its input, and a backward reaches this one. Its class "
        "is supplied by a caller, built by a factory, or in a package that is not installed.",
    ),
    "write-to-foreign-output": (
        "this writes to the output of a layer that could not be analyzed",
        "Backward fails if that layer ends in an operation that saves its output (ReLU, Tanh, "
        "Sigmoid, Softmax), has a full backward hook, or returns a leaf or a protected view.",
    ),
}

_LOSS = re.compile(r"loss|criterion", re.IGNORECASE)
_LABELS = re.compile(r"labels?|targets?")
_INPUT_EMBEDDING = re.compile(r"embed_tokens|word_embeddings|input_embeddings|\bwte\b")
_POSSIBLE_LEAF = "this write fails under PEFT with gradient checkpointing"
_HOOKED_EMBEDDING_NOTE = "`enable_input_require_grads` makes this a leaf if the embedding is frozen"


@register_check
def check_external_risks(context: CheckContext) -> Iterator[Finding]:
    state = context.state
    for write in state.trace.writes:
        storage = write.tensor.storage
        is_tensor = storage.is_known_tensor or _updates_keras_input(write)
        if not is_tensor or write.tensor.is_array or write.kind is WriteKind.OTHER:
            continue
        if write.guard & UNCERTAIN or not state.conditions.is_feasible(write.guard):
            continue
        has_foreign_layers = not state.trace.has_skipped_constructor
        if has_foreign_layers and (finding := _check_foreign_input(context, write)):
            yield finding
        if _writes_to_input_embeddings(write) and storage.site:
            origin = create_location(Role.ORIGIN, storage.site, _HOOKED_EMBEDDING_NOTE)
            yield create_finding(
                Rule.WRITE_TO_LEAF, Severity.WARNING, write, [origin], _POSSIBLE_LEAF
            )
        elif storage.origin is Origin.FRESH and write.had_grad_node:
            continue
        elif storage.origin is Origin.SUPPLIED_OUTPUT or (
            storage.origin is Origin.LAYER_OUTPUT and has_foreign_layers
        ):
            yield from _check_foreign_output(write)
        elif frame := _find_receiving_frame(write):
            if not _is_intentional(write, frame) and _is_first_write(write, frame.started_at):
                related = _locate_argument(frame, write)
                yield create_finding(Rule.OVERWRITTEN_ARGUMENT, Severity.WARNING, write, related)


def _updates_keras_input(write: WriteEvent) -> bool:
    """`inputs *= mask` makes a new value with TensorFlow and JAX, but writes with torch."""
    is_argument = write.tensor.storage.origin is Origin.ARGUMENT and write.had_grad_node
    return is_argument and write.kind is WriteKind.OPERATOR and _is_keras_call(write.site.frame)


def _is_keras_call(frame: Frame) -> bool:
    return frame.name == "call" and frame.module.uses_other_backends


def _writes_to_input_embeddings(write: WriteEvent) -> bool:
    """Whether the target is the output of the token embedding of a transformers model."""
    site = write.tensor.storage.site
    if not (site and isinstance(site.node, ast.Call) and write.is_grad_enabled):
        return False
    return (
        not is_no_grad_name(site.frame.name)
        and "transformers" in site.frame.module.facts.imported
        and _INPUT_EMBEDDING.search(ast.unparse(site.node.func)) is not None
        and _is_first_write(write, 0)
    )


def _check_foreign_input(context: CheckContext, write: WriteEvent) -> Finding | None:
    if write.tensor.storage.skipped_calls or not _is_first_write_since_call(write):
        return None
    saves = list(iterate_possible_saves(context.state, write))
    for save in saves:
        name = get_called_name(save.site.node) if isinstance(save.site.node, ast.Call) else ""
        is_layer = save.operation == UNKNOWN_LAYER and not INPUT_FREE_LAYER.search(name)
        if (is_layer or _LOSS.search(name)) and _is_backpropagated(context, write, save):
            location = create_location(Role.SAVE, save.site, "this call probably saves it")
            sites = [
                site for each in saves for site in find_clone_sites(context.state, write, each)
            ]
            return create_finding(
                Rule.WRITE_TO_FOREIGN_INPUT, Severity.WARNING, write, [location], None, sites
            )
    return None


def _is_first_write_since_call(write: WriteEvent) -> bool:
    saves = write.possibly_overwritten
    return bool(saves) and _is_first_write(write, saves[-1].node.time)


def _is_backpropagated(context: CheckContext, write: WriteEvent, save: SaveEvent) -> bool:
    later = (backward for backward in context.state.trace.backwards if backward.time > write.time)
    guard = write.guard | save.guard
    paths = (context.search.find_backward_path(backward, save.node, guard) for backward in later)
    return any(
        path is not None and context.search.find_grad_path(save.grad_edges, path) is not None
        for path in paths
    )


def _check_foreign_output(write: WriteEvent) -> Iterator[Finding]:
    storage = write.tensor.storage
    if storage.origin is Origin.LAYER_OUTPUT and (
        storage.skipped_calls or not write.had_grad_node or UNACTIVATED_LAYER.search(storage.name)
    ):
        return
    if write.is_grad_enabled and storage.site and not NON_SAVING_LAYER.search(storage.name):
        is_detached = _is_detached_at_creation(write.tensor, storage.site)
        if not is_detached and not _is_intentional(write, None) and _is_first_write(write, 0):
            origin = create_location(Role.ORIGIN, storage.site, "the layer's output")
            yield create_finding(Rule.WRITE_TO_FOREIGN_OUTPUT, Severity.WARNING, write, [origin])


def _is_detached_at_creation(tensor: TensorValue, site: EvaluationSite) -> bool:
    """As in `layer(x).detach()`, where no variable keeps the graph of the call at `site`."""
    while tensor.base and tensor.view_site and tensor.view_site.statement is not site.statement:
        tensor = tensor.base
    return tensor.is_detached


def _is_first_write(write: WriteEvent, start_time: int) -> bool:
    """Whether no unconditional write to the same tensor precedes `write` after `start_time`."""
    earlier = write.tensor.last_write
    return earlier is None or earlier.time < start_time or bool(earlier.guard & ~write.guard)


def _find_receiving_frame(write: WriteEvent) -> Frame | None:
    """The outermost `forward` or loss function that received the target as an input or label."""
    storage = write.tensor.storage
    is_argument = storage.origin is Origin.ARGUMENT
    is_data = storage.origin in (Origin.FRESH, Origin.FOREIGN) and not write.had_grad_node
    if not is_argument and not is_data:
        return None
    if write.operation in RESHAPING_METHODS and write.tensor.base:
        return None
    frames = [site.frame for site in write.site.iterate_call_stack() if _is_model_code(site.frame)]
    if not frames and is_argument and _LABELS.fullmatch(storage.name) and storage.saves:
        return write.site.frame  # it computes a loss from them, whatever its name
    if not frames or storage.created_at >= frames[-1].started_at:
        return None
    inputs = (t for value in frames[-1].arguments or () for _, t in get_reachable_tensors(value))
    return frames[-1] if is_argument or any(t.storage is storage for t in inputs) else None


def _is_model_code(frame: Frame) -> bool:
    name = frame.name
    receiver = frame.arguments[0] if frame.arguments else None
    if _is_keras_call(frame):
        return True
    if name in ("forward", "__call__") and isinstance(receiver, Instance):
        return receiver.is_module or bool(receiver.cls and _LOSS.search(receiver.cls.node.name))
    return not name.startswith("_") and name.endswith(("loss", "criterion", "loss_fn"))


def _is_intentional(write: WriteEvent, outermost_frame: Frame | None) -> bool:
    for site in write.site.iterate_call_stack():
        function = site.frame.function
        if function and (is_in_place_name(site.frame.name) or _has_inplace_option(function.node)):
            return True
        if outermost_frame is None or site.frame is outermost_frame:
            break
    return False


def _has_inplace_option(function: ast.AST) -> bool:
    """Whether `function` tests an `inplace` variable, or passes one to a call."""
    for node in ast.walk(function):
        match node:
            case ast.If(test=test) | ast.IfExp(test=test):
                candidates = list(ast.walk(test))
            case ast.Call(args=args, keywords=keywords):
                candidates = [*args[1:], *(keyword.value for keyword in keywords)]
            case _:
                continue
        names = (getattr(part, "id", None) or getattr(part, "attr", "") for part in candidates)
        if any("inplace" in name or "in_place" in name for name in names):
            return True
    return False


def _locate_argument(frame: Frame, write: WriteEvent) -> list[RelatedLocation]:
    call = frame.call
    if call and call.statement:
        return [create_location(Role.ORIGIN, call, "given here")]
    node = frame.function and frame.function.node
    for parameter in node.args.args + node.args.kwonlyargs if node else ():
        if parameter.arg == write.tensor.storage.name:
            span = Span.from_node(
                frame.module.path, ast.copy_location(ast.Name(parameter.arg), parameter)
            )
            return [RelatedLocation(Role.ORIGIN, span, "the caller's tensor")]
    return []
