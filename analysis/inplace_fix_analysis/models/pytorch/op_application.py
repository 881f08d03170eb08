"""One application of an op: its reads, graph node, saves, write and results."""

import ast
import re
from functools import cache

from inplace_fix_analysis import ops
from inplace_fix_analysis.domain.autograd_graph import create_node, get_grad_edges, record_saves
from inplace_fix_analysis.domain.frames import CallArguments, EvaluationSite
from inplace_fix_analysis.domain.inserted_copies import record_copy
from inplace_fix_analysis.domain.path_conditions import UNCERTAIN
from inplace_fix_analysis.domain.reachability import GuardedTensors, get_tensors, record_read
from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.storage import (
    BOOL,
    AbstractDType,
    AbstractShape,
    Edge,
    GradNode,
    Origin,
    Storage,
)
from inplace_fix_analysis.domain.tensor_evidence import create_unknown_result, mark_as_tensor
from inplace_fix_analysis.domain.values import (
    FALSE,
    AbstractValue,
    GuardedUnion,
    Instance,
    Scalar,
    SequenceValue,
    TensorValue,
)
from inplace_fix_analysis.limits import LIMITS
from inplace_fix_analysis.models.pytorch.device_selection import get_device_caveat
from inplace_fix_analysis.models.pytorch.dtypes import (
    create_equal_dtype,
    get_dtype_argument,
    infer_result_dtype,
    is_integral,
)
from inplace_fix_analysis.models.pytorch.grad_modes import override_grad_mode
from inplace_fix_analysis.models.pytorch.shapes import infer_result_shape
from inplace_fix_analysis.models.pytorch.views import create_alias
from inplace_fix_analysis.models.pytorch.writes import record_write
from inplace_fix_analysis.write_facts import WriteKind

Operands = dict[ops.Key, AbstractValue]

# These return contiguous memory, whatever the strides of their operands.
_CONTIGUOUS_RESULT_OPS = frozenset(
    {"linear", "matmul", "mm", "bmm", "embedding", "softmax", "log_softmax", "layer_norm", "gather"}
    | {"Linear", "Embedding", "Softmax", "LogSoftmax", "LayerNorm", "masked_fill", "cdist"}
    | {"new_zeros", "new_ones", "new_full", "new_empty", "contiguous"}
)
_AUTOCAST_LOWERED_OP = re.compile(r"linear$|conv|matmul|b?mm$|einsum", re.IGNORECASE)
_REDUCTIONS = frozenset({"sum", "mean", "prod", "min", "max", "median", "norm", "std", "var"})
_GRADIENT_SHARING_OPS = ("add", "add_")


@cache
def _keeps_dimension_order(name: str) -> bool:
    """True for layers, their functional forms and elementwise ops. LAPACK's are column-major."""
    variants = (f"torch.Tensor.{name}_", f"torch.nn.functional.{name}")
    return (
        name[:1].isupper() or name.endswith(("clone", "_like")) or any(map(ops.find_op, variants))
    )


class OpApplication:
    """Applies `effects`, the op table's entry for one overload, to `operands`."""

    def __init__(
        self,
        state: InterpreterState,
        site: EvaluationSite,
        name: str,
        effects: ops.OpEffects,
        operands: Operands,
        effects_with_numbers: ops.OpEffects | None = None,  # if the unknown operands are numbers
    ) -> None:
        self.state, self.site, self.name, self.effects = state, site, name, effects
        self.operands = operands
        self.effects_with_numbers = effects_with_numbers or effects
        self.operand_tensors = {
            key: tensors for key, v in operands.items() if (tensors := get_tensors(state, v))
        }
        self.inputs = [tensor for tensors in self.operand_tensors.values() for _, tensor in tensors]
        self.has_known_tensor = any(tensor.storage.is_known_tensor for tensor in self.inputs)
        self.has_dtype_argument = False
        self.edges: dict[ops.Key, list[Edge]] = {}

    def connect_graph(self) -> GradNode | None:
        """Read the operands, create the graph node, and save the operands that backward needs."""
        state = self.state
        for key, tensors in self.operand_tensors.items():
            if key == 0 and ("_like" in self.name or self.name.startswith("new_")):
                continue
            for guard, tensor in tensors:
                record_read(state, tensor, self.site, guard)
            if key in self.effects.saves and (edges := get_grad_edges(state, tensors)):
                self.edges[key] = edges
        node = create_node(state, [edge for edges in self.edges.values() for edge in edges])
        if node:
            node.shares_gradient = self.name in _GRADIENT_SHARING_OPS and len(self.edges) > 1
            for key, tensors in self.operand_tensors.items():
                self.save_operand(node, key, tensors)
                self._save_on_devices(node, key, tensors)
            for tensor in self.inputs:
                for write in (tensor.storage.writes or [])[-LIMITS.max_recent_writes :]:
                    write.is_differentiable = True
        return node

    def save_operand(self, node: GradNode, key: ops.Key, tensors: GuardedTensors) -> None:
        for needed_for, edges in self.edges.items():
            saves = self.effects.saves[needed_for]
            if key in saves.always or key in saves.sometimes:
                is_certain = key in saves.always and not self._saves_a_cast(tensors)
                caveat = 0 if is_certain else UNCERTAIN
                number_saves = self.effects_with_numbers.saves.get(needed_for)
                if_tensors: tuple[Storage, ...] = ()
                if number_saves is not saves and not (number_saves and key in number_saves.always):
                    storages = (tensor.storage for tensor in self.inputs)
                    if_tensors = tuple(s for s in storages if not s.is_known_tensor)
                record_saves(
                    self.state, self.site, self.name, node, tensors, edges, caveat, if_tensors
                )

    def _save_on_devices(
        self, node: GradNode, key: ops.Key, tensors: GuardedTensors, output_index: int | None = None
    ) -> None:
        """Record the saves of `tensors` that an accelerator makes and the CPU may not."""
        effects = self.effects
        for device, saved_key, saved_index in effects.device_saves:
            if (saved_key, saved_index) != (key, output_index):
                continue
            edges = [
                edge
                for needed_for, edges in self.edges.items()
                if key not in effects.saves[needed_for].always
                or output_index not in (None, *effects.saved_outputs)
                for edge in edges
            ]
            if edges and (caveat := get_device_caveat(self.site, device)) is not None:
                if self.state.modes.autocast and key != ops.OUT:
                    caveat |= UNCERTAIN  # the kernel may receive a lower-precision copy
                operation = f"{self.name} on {device.value}"
                record_saves(self.state, self.site, operation, node, tensors, edges, caveat)

    def _saves_a_cast(self, tensors: GuardedTensors) -> bool:
        """Return whether autocast passes this op a lower-precision copy of `tensors`."""
        is_lowered = self.state.modes.autocast and _AUTOCAST_LOWERED_OP.match(self.name)
        return bool(is_lowered) and not any(tensor.dtype.is_cast for _, tensor in tensors)

    def write_target(
        self,
        write_kind: WriteKind,
        literal: EvaluationSite | None,
        layer: Instance | None = None,
        variant: ops.OutOfPlaceVariant | None = None,
    ) -> AbstractValue:
        state, key = self.state, self.effects.writes
        target = self.operands.get(key if key is not None else 0) or self.operands.get("input")
        if target is None:
            return create_unknown_result(state)
        others = [
            tensor
            for k, tensors in self.operand_tensors.items()
            if k != key
            for _, tensor in tensors
        ]
        if any(t.storage.is_known_tensor for t in others):
            for _, tensor in get_tensors(state, target):
                if tensor.storage.origin in (Origin.LAYER_OUTPUT, Origin.SUPPLIED_OUTPUT):
                    mark_as_tensor(state, tensor)
        node = self.connect_graph()
        if isinstance(target, SequenceValue):
            for item in target.items:
                written = record_write(state, self.site, WriteKind.OTHER, self.name, item, node)
                if node:
                    self.save_operand(node, ops.OUT, get_tensors(state, written))
            return target
        written = record_write(
            state, self.site, write_kind, self.name, target, node, others, literal, layer, variant
        )
        for _, tensor in get_tensors(state, written) if self.effects.random else ():
            if tensor.is_noncontiguous and tensor.last_write:
                tensor.last_write.layout_blocker = (
                    "a contiguous tensor would get different random numbers"
                )
        if node:
            self.save_operand(node, ops.OUT, get_tensors(state, written))
        return written

    def renormalize_weight(self, layer: Instance | None) -> None:
        """Record the write of an embedding with `max_norm` to its weight."""
        weight = self.operands.get(self.effects.writes or "")
        if weight and "embedding" in self.name.lower():
            with override_grad_mode(self.state, enabled=False):
                record_write(
                    self.state, self.site, WriteKind.OTHER, "max_norm", weight, layer=layer
                )

    def create_result(
        self, call: CallArguments, shape: AbstractShape | None = None
    ) -> AbstractValue:
        state, effects = self.state, self.effects
        if effects.alias is not ops.Alias.NONE and 0 in self.operand_tensors:
            return create_alias(
                state, self.name, effects, call, self.operand_tensors[0], self.create_outputs
            )
        if not effects.outputs:
            self.connect_graph()
            return Scalar()
        return self.create_outputs(call, shape)

    def create_outputs(
        self,
        call: CallArguments,
        shape: AbstractShape | None = None,
        dtype: AbstractDType | None = None,
    ) -> AbstractValue:
        state, effects = self.state, self.effects
        node = self.connect_graph()
        dtype = dtype or get_dtype_argument(call.kwargs.get("dtype") or FALSE)
        has_dtype_argument = self.has_dtype_argument or call.has_unknown_kwargs
        options = self._list_operand_options()
        if self.name in _REDUCTIONS and call.has_one_argument:
            shape = AbstractShape(())
        results = []
        for index, output in enumerate(effects.outputs * (2 if effects.variadic else 1)):
            rule = output.dtype
            if effects.integer_dtype and all(is_integral(t.dtype) for t in self.inputs):
                rule = effects.integer_dtype
            output_dtype = dtype or infer_result_dtype(state, self.name, rule, options)
            if has_dtype_argument and not dtype and not is_integral(output_dtype):
                output_dtype = AbstractDType(output_dtype.name, output_dtype.is_cast)
            elif "device" in call.kwargs:
                output_dtype = create_equal_dtype(output_dtype)
            differentiable = output.differentiable and not (dtype and is_integral(dtype))
            output_shape = shape or infer_result_shape(effects.shape, options)
            tensor = state.create_tensor(
                self.site, node if differentiable else None, output_dtype, output_shape
            )
            tensor.is_unpermuted = self.name in _CONTIGUOUS_RESULT_OPS or not self.inputs
            if self.inputs:
                self._inherit_properties(tensor)
            if node and index in effects.saved_outputs:
                self.save_operand(node, ops.OUT, [(0, tensor)])
            if node:
                self._save_on_devices(node, ops.OUT, [(0, tensor)], index)
            results.append(tensor)
        if len(results) == 1:
            if self.name == "clone" and state.policy.inserted_copies:
                record_copy(state, self.site, call.get_argument(0), results[0])
            return results[0]
        outputs = state.create_sequence(results, exact=not effects.variadic)
        outputs.fields = effects.fields
        return outputs

    def _list_operand_options(self) -> list[list[TensorValue]]:
        """The tensors that each operand may be. A 0-dim boolean represents a number among them."""
        options = []
        for key in sorted(self.operand_tensors, key=lambda key: key not in (0, "input")):
            tensors, value = [t for _, t in self.operand_tensors[key]], self.operands[key]
            if self.effects.shape is ops.Shape.BROADCAST and isinstance(value, GuardedUnion):
                if any(isinstance(option, Scalar) for _, option in self.state.get_options(value)):
                    tensors.append(self.state.create_tensor(None, None, BOOL, AbstractShape(())))
            options.append(tensors)
        return options

    def _inherit_properties(self, tensor: TensorValue) -> None:
        first = self.inputs[0]
        if self.effects.shape is not ops.Shape.OTHER and self.name != "contiguous":
            tensor.is_permuted = any(operand.is_permuted for operand in self.inputs)
            others = [t for t in self.inputs if not (t.is_unpermuted or t.storage.is_parameter)]
            tensor.is_unpermuted |= not others and _keeps_dimension_order(self.name)
            # Other operands decide the strides along an expanded axis, but not along a copied one.
            if tensor.is_permuted or any(not t.storage.is_copy_of_expanded for t in others):
                for operand in self.inputs:
                    operand.storage.is_layout_read |= operand.storage.is_copy_of_expanded
        if not self.has_known_tensor:
            tensor.storage.is_known_tensor, tensor.storage.source = False, first.storage
        elif first.created_as_array and isinstance(
            self.site.node, (ast.BinOp, ast.UnaryOp, ast.Compare)
        ):
            tensor.created_as_array = all(
                t.created_as_array or not t.storage.is_known_tensor for t in self.inputs
            )
