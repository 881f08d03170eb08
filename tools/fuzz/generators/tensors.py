"""Creates the tensor that is written, in a random dtype and memory layout."""

from collections.abc import Sequence
from dataclasses import dataclass

from tools.fuzz.generators.builder import ProgramBuilder, join_code, split_alternatives

DIFFERENTIABLE_SOURCES = split_alternatives("""
    (w * 2) ; (w + data) ; w.clone() ; (fc(data) + 2) ; (w @ data) ; fc(data) ; (w * data)
""")
CONSTANT_SOURCES = split_alternatives("""
    torch.rand(4, 4) ; data.clone() ; (data * 2) ; torch.ones(4, 4) ; (w.detach() + 1)
    torch.from_numpy(np.linspace(1, 2, 16)).view(4, 4) ; torch.full_like(data, 0.5)
""")
INTEGER_SOURCES = split_alternatives("""
    torch.randint(1, 4, (4, 4)) ; (data * 3).long() ; pick.clone() ; (data * 3).int()
    torch.ones(4, 4, dtype=torch.uint8) ; torch.arange(16).view(4, 4)
""")
BOOLEAN_SOURCES = split_alternatives("""
    (data > 0.75) ; mask.clone() ; (~mask) ; torch.ones(4, 4, dtype=torch.bool) ; pick.bool()
""")
CASTS = split_alternatives("""
    $x.half() ; $x.bfloat16() ; $x.double() ; $x.to(torch.float16) ; $x.type(torch.float64)
    $x.to(dtype=torch.bfloat16 if enabled else torch.float32)
""")
LAYOUTS = split_alternatives("""
    $x.t() ; $x.permute(1, 0) ; $x.mT.contiguous().mT ; $x.repeat(1, 2)[:, ::2]
    $x.repeat(2, 2)[2:6, 2:6] ; $x.repeat(2, 1)[::2].T ; $x.max().clone()
""")
OUTPUT_SAVING_OPS = split_alternatives("""
    $x.sigmoid() ; torch.tanh($x) ; $x.exp() ; F.relu($x) ; $x.softmax(-1) ; torch.sigmoid($x)
""")
INPUT_SAVING_TERMS = split_alternatives("""
    ($x * w).sum() ; (w * $x).sin().sum() ; torch.mul(w, $x).mean()
""")
SAVING_TERMS_BY_CATEGORY = {
    "float": split_alternatives("""
        $x.sin().sum() ; ($x ** 2).sum() ; fc($x).sum() ; ($x @ w).sum() ; F.mse_loss(w, $x)
    """),
    "int": ["w.gather(0, $x).square().sum()", "w[$x].sum()"],
    "bool": ["torch.where($x, w, 0).sum()", "w[$x].sum()", "w.masked_fill($x, 0).sum()"],
}
BINDINGS = {
    "annotated": "$x: torch.Tensor = $value",
    "tuple unpacking": "$x, $other = $value, 1",
    "walrus": "($x := $value)",
    "conditional": "$x = $value if enabled else None",
    "comprehension": "[$x] = [$value for _ in range(1)]",
    "factory": """
        def $create():
            return $value
        $x = $create()
    """,
    "cached factory": """
        @functools.cache
        def $create():
            return $value
        $x = $create()
    """,
    "parameter": "$x = nn.Parameter($value.detach())",
}
ACCUMULATORS = {
    "zero": "$x = 0",
    "float zero": "$x = 0.0",
    "empty sum": "$x = sum([$value for _ in range(disabled)])",
    "conditional": "$x = $value if disabled else 0",
    "optional branch": """
        $x = 0
        if disabled:
            $x = $value
    """,
    "sum of optional branches": """
        $first = 0
        if disabled:
            $first = $value
        $second = 0
        if disabled:
            $second = w * 3
        $x = $first + $second
    """,
}


@dataclass(frozen=True)
class TensorSource:
    expression: str
    category: str  # "float", "int" or "bool"
    requires_grad: bool


def generate_source(
    builder: ProgramBuilder, category_weights: Sequence[int] = (66, 20, 7, 7)
) -> TensorSource:
    """`category_weights` is for differentiable, constant float, int and bool tensors."""
    category, requires_grad, templates = builder.rng.choices(
        [
            ("float", True, DIFFERENTIABLE_SOURCES),
            ("float", False, CONSTANT_SOURCES),
            ("int", False, INTEGER_SOURCES),
            ("bool", False, BOOLEAN_SOURCES),
        ],
        weights=category_weights,
    )[0]
    expression = builder.choose_template(f"{category} source", templates)
    if category == "float" and builder.sample_boolean(0.15):
        expression = builder.choose_template("cast", CASTS).replace("$x", expression)
    if builder.sample_boolean(0.2):
        expression = builder.choose_template("layout", LAYOUTS).replace("$x", expression)
    return TensorSource(expression, category, requires_grad)


def generate_creation(
    builder: ProgramBuilder, source: TensorSource, name: str, *, is_saved: bool
) -> str:
    """Bind `name` to a tensor. With `is_saved`, an operation saves that tensor for backward."""
    value, saving_statement = source.expression, ""
    if is_saved and source.requires_grad and builder.sample_boolean(0.65):
        value = builder.choose_template("save", OUTPUT_SAVING_OPS).replace("$x", value)
    elif is_saved:
        terms = INPUT_SAVING_TERMS + SAVING_TERMS_BY_CATEGORY[source.category]
        term = builder.choose_template("save", terms).replace("$x", name)
        saving_statement = f"loss = loss + {term}"
    binding = "$x = $value"
    if builder.sample_boolean(0.15):
        binding = builder.choose_template("binding", BINDINGS)
    return join_code(builder.expand_template(binding, x=name, value=value), saving_statement)
