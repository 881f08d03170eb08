"""Generates an in-place write in one of its syntactic forms."""

import re

from tools.fuzz.generators.builder import ProgramBuilder, join_code, split_alternatives
from tools.fuzz.generators.opinfo_templates import load_writes

OPERATORS = {
    "float": ["+=", "+=", "+=", "-=", "*=", "*=", "/=", "**=", "%=", "//="],
    "int": ["+=", "-=", "*=", "//=", "%=", "&=", "|=", "^=", "<<="],
    "bool": ["&=", "|=", "^=", "+=", "*="],
}
COMMON_CALLS = split_alternatives("""
    $x.add_($operand) ; $x.mul_($operand) ; $x.sub_($operand) ; $x.div_($operand) ; $x.zero_()
    $x.clamp_(0.4, 0.6) ; $x.masked_fill_($mask, $scalar) ; $x.copy_($tensor) ; $x.fill_($scalar)
    $x.addcmul_($tensor, $tensor) ; $x.tril_() ; $x.cumsum_(0)
    $x.normal_() ; $x.bernoulli_(0.5) ; $x.fill_diagonal_($scalar) ; torch.relu_($x)
    $x.add_($operand).mul_($operand) ; $x.mul_(2).sub_(1).abs_() ; $x.t().mul_(2)
    torch.add($tensor, $operand, out=$x)
    $x.data.mul_(2) ; $x.detach().add_(1) ; operator.iadd($x, $operand) ; $x.__imul__($operand)
    nn.init.uniform_($x) ; torch._foreach_add_([$x], 1)
""")
# Autocast lowers the out-of-place variants of these, and not the in-place ones.
MATMUL_CALLS = split_alternatives("""
    $x.addmm_($tensor, $tensor) ; $x.addmm_(data, data, beta=0.5) ; $x[0].addmv_(data, data[0])
    $x.addbmm_(data[None], $tensor[None]) ; torch.mm($tensor, $tensor, out=$x)
""")
INPLACE_ARGUMENT_CALLS = split_alternatives("""
    F.hardtanh($x, 0.4, 0.6, inplace=True) ; F.silu($x, inplace=True) ; F.relu($x, inplace=True)
    F.dropout($x, 0.5, True, True) ; F.hardswish($x, True) ; nn.Dropout(0.5, inplace=True)($x)
    nn.SiLU(inplace=True)($x) ; nn.Hardtanh(0.4, 0.6, True)($x) ; nn.ReLU(True)($x)
    nn.Sequential(nn.Identity(), nn.Hardsigmoid(inplace=True))($x)
""")
CALL_STATEMENTS = {
    "rebound": "$x = $call",
    "result read": "$result = $call\nloss = loss + ($result * 3).sum()",
    "result written": "$result = $call\n$result += 1\nprint($result)",
    "argument": "print($call)",
    "walrus": "print(($result := $call) is $x)",
    "conditional": "$call if enabled else None",
    "short circuit": "enabled and $call",
    "comprehension": "[$call for _ in range(2)]",
    "generator expression": "list($call for _ in range(1))",
    "lambda": "(lambda: $call)()",
}
MASK_ASSIGNMENTS = split_alternatives("""
    $x[$mask] = $scalar ; $x[$x > 0.6] = $scalar ; $x[$x == 0] = $scalar ; $x[$x != 1] = $scalar
""")
INDEX_ASSIGNMENTS = split_alternatives("""
    $x[$mask] *= 2 ; $x[$mask] = $tensor[mask] ; $x[mask[0]] = $scalar ; $x[0] = $scalar
    $x[:, 1] = $tensor[:, 0] ; $x[:, 0] *= $tensor[:, 1] ; $x[1:3] += 1 ; $x[...] = $operand
    $x[:] = $tensor ; $x[order[:2]] = $scalar ; $x[:, 2] = $x[:, 1] * w[0] ; $x[0, 1] = $scalar
    $x[0], $x[1] = $scalar, $scalar
""")
MULTILINE_ASSIGNMENTS = {
    "mask variable": "$selected = $x == $x.max()\n$x[$selected] = $scalar",
    "each row": "for $index in range(4):\n    $x[$index] = $x[$index] * 2",
    "row iteration": "for $row in $x:\n    $row[0] = $scalar",
    "each column": "\n".join(f"$x[:, {k}] = $x[:, {k}] * {k + 1.1}" for k in range(4)),
}
SCALARS = ["0", "1", "2", "-1", "0.5", "1.5", "True", "-1e9"]
MASKS = ["mask", "mask", "~mask", "mask.t()", "data > 0.75"]
TENSORS = {
    "float": [
        "data",
        "data",
        "w",
        "w.tanh()",
        "(data * 2)",
        "torch.ones(4, 4)",
        "torch.rand(4, 4)",
    ],
    "int": ["pick", "(pick + 1)", "(pick + 1).int()", "mask"],
    "bool": ["mask", "(~mask)", "(data > 0.5)"],
}
MIXED_TENSORS = split_alternatives("""
    data.double() ; w.double() ; data.half() ; w.bfloat16() ; data.t() ; fc(data) ; (pick + 1)
    (w @ data) ; torch.as_tensor(np.ones((4, 4))) ; torch.from_numpy(np.eye(4) + 1)
""")
BROADCAST_OPERANDS = split_alternatives("""
    data[0] ; torch.ones(4) ; torch.tensor(0.5) ; torch.tensor(2, dtype=torch.float64) ; w.mean()
    $x.mean() ; $x.norm() ; ($x.max() + 1) ; $x ; 1 + 2 ; 2 if enabled else 3 ; data.double().sum()
""")
NUMPY_OPERANDS = split_alternatives("""
    np.linspace(1, 2, 4) ; np.ones((4, 4)) ; np.float64(1.5) ; np.sqrt(2) ; data.numpy()
    torch.tensor([np.sqrt(i + 1) for i in range(4)]) ; torch.tensor(np.arange(4.0) + 1)
""")


def generate_write(
    builder: ProgramBuilder, target: str, category: str, *, allow_locals: bool = True
) -> tuple[str, str]:
    """The statements that define operands, and the statements that write to `target`."""
    form = builder.rng.choices(["operator", "call", "mask", "index"], weights=[35, 40, 10, 15])[0]
    if form == "operator":
        template = f"$x {builder.choose_template('operator', OPERATORS[category])} $operand"
    elif form == "call":
        template = _choose_call(builder, category, allow_locals=allow_locals)
    elif form == "mask":
        template = builder.choose_template("mask assignment", MASK_ASSIGNMENTS)
    elif builder.sample_boolean(0.7):
        template = builder.choose_template("assignment", INDEX_ASSIGNMENTS)
    else:
        template = builder.choose_template("assignment", MULTILINE_ASSIGNMENTS)
    definitions = []

    def substitute_operand(match: re.Match[str]) -> str:
        operand = choose_operand(builder, match[1], category).replace("$x", target)
        if not (allow_locals and builder.sample_boolean(0.25)):
            return operand
        name = builder.create_name("operand")
        definitions.append(f"{name} = {operand}")
        return name

    template = re.sub(r"\$(operand|tensor|mask|scalar)\b", substitute_operand, template)
    return join_code(*definitions), builder.expand_template(template, x=target)


def choose_operand(builder: ProgramBuilder, kind: str, category: str) -> str:
    """An expression for the placeholder `kind`, for a target whose dtype is of `category`."""
    if kind == "mask":
        return builder.choose_template("mask", MASKS)
    if kind == "scalar":
        return builder.choose_template("scalar", SCALARS)
    if kind == "operand" and builder.sample_boolean(0.55):
        if category != "float" or builder.sample_boolean(0.5):
            return builder.choose_template("scalar", ["2", "3", "0.5", "True"])
        if builder.sample_boolean(0.4):
            return builder.choose_template("NumPy operand", NUMPY_OPERANDS)
        return builder.choose_template("operand", BROADCAST_OPERANDS)
    is_mixed = category == "float" and builder.sample_boolean(0.25)
    return builder.choose_template("operand", MIXED_TENSORS if is_mixed else TENSORS[category])


def _choose_call(builder: ProgramBuilder, category: str, *, allow_locals: bool) -> str:
    if builder.sample_boolean(0.45):
        call = builder.choose_template("OpInfo write", load_writes(category))
    elif category == "float" and builder.sample_boolean(0.15):
        call = builder.choose_template("matmul", MATMUL_CALLS)
    elif category == "float" and builder.sample_boolean(0.3):
        call = builder.choose_template("inplace argument", INPLACE_ARGUMENT_CALLS)
        if builder.sample_boolean(0.6):
            return f"$x = {call}"
    else:
        call = builder.choose_template("write", COMMON_CALLS)
    if allow_locals and builder.sample_boolean(0.3):
        return builder.choose_template("call", CALL_STATEMENTS).replace("$call", call)
    return call
