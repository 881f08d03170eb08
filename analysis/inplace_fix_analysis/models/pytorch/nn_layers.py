"""The layer and container classes of `torch.nn`: construction and calls."""

import ast
from functools import partial
from itertools import takewhile

from inplace_fix_analysis import ops
from inplace_fix_analysis.domain.autograd_graph import create_leaf_node
from inplace_fix_analysis.domain.conditions import evaluate_truth
from inplace_fix_analysis.domain.escape_analysis import mark_arguments_escaped
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.join import join_values
from inplace_fix_analysis.domain.path_conditions import CALLER_DEPENDENT, UNCERTAIN
from inplace_fix_analysis.domain.reachability import get_tensors, get_true_literals
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import AbstractDType, AbstractShape, Origin
from inplace_fix_analysis.domain.tensor_evidence import mark_as_tensor
from inplace_fix_analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    AbstractValue,
    Instance,
    MappingValue,
    Scalar,
    SequenceValue,
    TensorValue,
    get_constant,
    get_facts,
)
from inplace_fix_analysis.interpreter.iteration import (
    convert_to_sequence,
    has_first_item,
    list_entries,
)
from inplace_fix_analysis.interpreter.mappings import fill_mapping
from inplace_fix_analysis.models.pytorch.op_application import OpApplication, Operands
from inplace_fix_analysis.models.pytorch.op_dispatch import describe_argument, fork_on_inplace
from inplace_fix_analysis.models.pytorch.shapes import get_exact_size, replace_axis_size
from inplace_fix_analysis.models.pytorch.views import join_copy_or_alias
from inplace_fix_analysis.models.pytorch.writes import record_write
from inplace_fix_analysis.write_facts import WriteKind

MODULE_LISTS = frozenset({"torch.nn.Sequential", "torch.nn.ModuleList", "torch.nn.ParameterList"})
MODULE_DICTS = frozenset({"torch.nn.ModuleDict", "torch.nn.ParameterDict"})
_INTEGER_INPUT_POSITIONS = {"Embedding": 0, "EmbeddingBag": 0, "CrossEntropyLoss": 1, "NLLLoss": 1}


def create_parameter(state: InterpreterState, site: EvaluationSite) -> TensorValue:
    tensor = state.create_tensor(site, None, AbstractDType("float"))
    tensor.storage.origin, tensor.storage.is_parameter = Origin.STATE, True
    tensor.storage.created_at = 0
    create_leaf_node(tensor.autograd, site)
    return tensor


def create_torch_module(state: InterpreterState, name: str, call: CallArguments) -> Instance:
    module = Instance(None, [name], state.create_scope(), call.site, is_module=True)
    initialize_torch_module(state, module, call)
    return module


def initialize_torch_module(state: InterpreterState, module: Instance, call: CallArguments) -> None:
    """Model the `__init__` of the torch class that `module` derives from."""
    mark_arguments_escaped(state, call)
    for base in module.external_bases:
        if base in MODULE_LISTS:
            module.content = _list_submodules(state, module, base, call)
        elif base in MODULE_DICTS:
            contents = CallArguments(call.site, call.get_values()[:1])
            module.content = fill_mapping(state, state.create_mapping([]), contents)
        elif layer := ops.find_layer(base):
            _initialize_layer(state, module, layer, call)
        else:
            continue
        return
    # An unknown base class probably stores its arguments as attributes.
    for name, value in [*zip(["config"], call.args, strict=False), *call.kwargs.items()]:
        if "torch.nn.Module" not in module.external_bases and name not in module.attributes:
            state.store(module.attributes, name, value)


def _list_submodules(
    state: InterpreterState, module: Instance, base: str, call: CallArguments
) -> SequenceValue:
    first = call.get_argument(0, "modules")
    if isinstance(first, MappingValue):
        for name, child in first.entries.items():
            state.store(module.attributes, name, child)
        return list_entries(state, first, lambda _, child: child)
    if base == "torch.nn.Sequential":
        rest = [call.unknown_args] if call.unknown_args else []
        has_layer = any(
            has_first_item(value) if isinstance(node, ast.Starred) else isinstance(value, Instance)
            for node, value in (call.site.operands or [])[1:]
            if node in getattr(call.site.node, "args", ())
        )
        content = state.create_sequence([*call.args, *rest], list, call.exact and not rest)
        return content.mark_nonempty(has_layer)
    modules = (
        state.create_sequence([]) if first is NONE else convert_to_sequence(state, first, call.site)
    )
    content = state.create_sequence(modules.items, list, modules.exact)
    return content.mark_nonempty(has_first_item(first))


def _initialize_layer(
    state: InterpreterState, module: Instance, layer: ops.LayerSpec, call: CallArguments
) -> None:
    module.layer, module.construction_site = layer, call.site
    arguments = {**dict(zip(layer.parameters, call.args, strict=False)), **call.kwargs}
    options = {name: describe_argument(state, value) for name, value in arguments.items()}
    get_facts(module).layer_options = options
    for _, dtype in state.get_options(call.kwargs.get("dtype", NONE)):
        # A `dtype` parameter of the entry point is the choice of a caller outside the project.
        is_option = isinstance(dtype, TensorValue) and dtype.storage.origin is Origin.OPTION
        state.modes.mixed_precision |= not is_option and not isinstance(dtype, Scalar)
    for name, value in arguments.items():
        state.trace.tested_literals += get_true_literals(state, value) if name != "inplace" else []
    defaults = {name: Scalar(default, exact=True) for name, default in layer.defaults.items()}
    slots = defaults | arguments
    if layer.has_weight(options):
        slots["weight"] = create_parameter(state, call.site)
        slots["bias"] = NONE if options.get("bias") is False else create_parameter(state, call.site)
    for name, value in slots.items():
        state.store(module.attributes, name, value)


def apply_layer(state: InterpreterState, module: Instance, call: CallArguments) -> AbstractValue:
    if "inplace" not in module.attributes:
        return _apply_with_inplace(state, module, call, FALSE, None)
    inplace = state.narrow_union(module.attributes["inplace"])
    return fork_on_inplace(state, inplace, partial(_apply_with_inplace, state, module, call))


def _apply_with_inplace(
    state: InterpreterState,
    module: Instance,
    call: CallArguments,
    inplace: AbstractValue,
    literal: EvaluationSite | None,
) -> AbstractValue:
    layer, slots = module.layer, module.attributes
    assert layer is not None
    name = layer.name.rpartition(".")[2]
    names = takewhile(call.kwargs.__contains__, layer.forward_parameters[len(call.args) :])
    bound = {key: call.kwargs[key] for key in names}
    args = [*call.args, *bound.values()] or list(call.kwargs.values())
    if name == "Identity" or not args:
        return call.get_argument(0, "input")
    mark_as_tensor(state, args[0])
    if (position := _INTEGER_INPUT_POSITIONS.get(name)) is not None and position < len(args):
        for _, tensor in get_tensors(state, args[position]):
            tensor.storage.is_integral = tensor.storage.is_known_tensor = True
    options = dict(get_facts(module).layer_options or {})
    if "inplace" in slots:
        options["inplace"] = inplace is TRUE
    training_slot = state.fill_absent(slots.get("training"), lambda: state.modes.training)
    mode = evaluate_truth(state, training_slot)
    training = mode.yes is not None and not (mode.yes & UNCERTAIN and mode.no is not None)
    if "Dropout" in name and get_constant(slots.get("p")) == 0 and inplace is not TRUE:
        options["p"] = 0.0
    operands: Operands = dict(enumerate(args))
    if call.args or bound:
        operands.update({key: v for key, v in call.kwargs.items() if key not in bound})
    for key, slot in ((ops.WEIGHT, "weight"), (ops.BIAS, "bias")):
        if not isinstance(slots.get(slot, NONE), Scalar):
            operands[key] = state.narrow_union(slots[slot])
    argument_kinds = tuple(describe_argument(state, arg) for arg in args)
    effects = layer.get_effects(options, argument_kinds, training)
    application = OpApplication(state, call.site, name, effects, operands)
    if effects.writes == 0:
        return application.write_target(WriteKind.INPLACE_ARGUMENT, literal, module)
    application.renormalize_weight(module)
    if name == "Rearrange":
        call = CallArguments(call.site, [args[0], slots.get("pattern", NONE)])
    shape = _infer_output_shape(module, name, application.inputs)
    result = application.create_result(call.replace_args(call.args or args), shape)
    if "Dropout" in name and effects.alias is ops.Alias.NONE:
        if _may_disable_dropout(state, slots.get("p"), args[0]):
            copied, shared = state.conditions.create_guard_pair(no=CALLER_DEPENDENT)
            return join_values([(copied, result), (shared, args[0])])
        return join_copy_or_alias(state, result, args[0])  # in eval mode it returns its input
    if "Dropout" in name and inplace is TRUE:
        path, state.path = state.path, state.path | UNCERTAIN  # in training mode it writes
        result = record_write(
            state,
            call.site,
            WriteKind.INPLACE_ARGUMENT,
            name,
            result,
            literal=literal,
            layer=module,
        )
        state.path = path
    if name == "LSTM" and isinstance(result, SequenceValue) and len(result.items) == 3:
        return state.create_sequence([result.items[0], state.create_sequence(result.items[1:])])
    return result


def _may_disable_dropout(
    state: InterpreterState, rate: AbstractValue | None, value: AbstractValue
) -> bool:
    """Whether a caller can set `rate` to 0, and a write would then reach a saved `value`."""
    storages = [tensor.storage for _, tensor in get_tensors(state, value)]
    is_saved = any(
        s.saves or (s.origin is Origin.LAYER_OUTPUT and not s.skipped_calls) for s in storages
    )
    return is_saved and not getattr(rate, "exact", False)


def _infer_output_shape(
    module: Instance, name: str, inputs: list[TensorValue]
) -> AbstractShape | None:
    slots = module.attributes
    if name == "Linear" and inputs:
        features = get_exact_size(slots.get("out_features", NONE))
        return replace_axis_size(inputs[0].shape, -1, features)
    if name.startswith("Conv") and inputs:
        channels = get_exact_size(slots.get("out_channels", NONE))
        return replace_axis_size(inputs[0].shape, 1, channels, rank=int(name[-2]) + 2)
    return None
