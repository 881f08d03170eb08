"""Forward hooks on layers that the pass cannot resolve. They are matched by the layer's name."""

from inplace_fix_analysis.domain.state import InterpreterState
from inplace_fix_analysis.domain.values import AbstractValue, TensorValue
from inplace_fix_analysis.write_facts import ANY_LAYER, INPUT_SUFFIX

# The names that an unknown layer has if it was selected by anything but an attribute.
_SELECTOR_NAMES = frozenset(
    {"", "modules", "named_modules", "children", "named_children", "_modules", "get_submodule"}
    | {"items", "values"}
)


def record_unknown_hook(state: InterpreterState, layer: AbstractValue, method_name: str) -> None:
    storage = layer.storage if isinstance(layer, TensorValue) else None
    trace, name = state.trace, storage.name if storage else ""
    trace.has_forward_hook = trace.hooks_unknown_module = True
    if name not in _SELECTOR_NAMES:
        trace.hooked_layers.add(name + INPUT_SUFFIX)
        if method_name == "register_forward_hook":
            trace.hooked_layers.add(name)
    elif not (storage and storage.package_calls):  # or an installed package builds the model
        trace.hooked_layers.add(ANY_LAYER)
