"""Composes functions that write to a list item, an unpacked variable or an accumulator."""

from tools.fuzz.generators.builder import BACKWARD, ProgramBuilder, join_code, split_alternatives
from tools.fuzz.program import Program

FUNCTION = """\
history = []
def identity(value):
    return value
def remember(value):
    history.append(value)
    return value
def remember_copy(value):
    history.append(value)
    return value * 2
def iterate(value):
    yield value
def compute(count, index):
    loss, x = w.sum(), (w * 0.5).exp()
    $body
    return loss + sum(value.sum() for value in history)
loss = compute($count, $index)"""
COUNTS = ["3", 'json.loads("3")']
INDEXES = ["1", "2", "2", 'json.loads("2")']
NEW_ITEMS = split_alternatives("""
    fc(data).tanh() ; torch.sigmoid(x) ; x * 2 ; (w + 1).sqrt() ; identity(x.exp()) ; fc(x)
""")
OTHER_ITEMS = split_alternatives("""
    x ; identity(x) ; x.t() ; x.contiguous() ; remember(x.exp()) ; nn.Identity()(x) ; +x
    x.exp().double() ; x.exp().bfloat16() ; x.exp().t() ; x.exp().mul_(1).tanh()
""")
LISTS = {
    "display": "items = [$first, $second, $third]",
    "comprehension": "items = [$first for _ in range(count)]",
    "long comprehension": "items = [$first if i != 2 else $second for i in range(40)]",
    "append": "items = []\nfor _ in range(count):\n    items.append($first)",
    "append after loop": "items = [$first for _ in range(count - 1)]\nitems.append($second)",
    "replaced item": "items = [$first for _ in range(count)]\nitems[index] = $second",
    "repeated": "items = [$first] * count",
    "shared variable": "t = $first\nitems = [identity(t) for _ in range(count)]\ndel t",
    "nested clauses": "items = [identity(t) for t in ($first,) for _ in range(count)]",
}
# Each defines `alias`, or lets other code read an item.
LIST_ALIASES = split_alternatives("""
    alias = items[index] ; alias = identity(items[index]) ; alias = items[index].view(-1)
    alias = items[index] * 2 ; alias = torch.cat([items[0], items[2]]) ; alias = items[:]
    alias = items ; alias = tuple(items) ; alias = remember_copy(items[index])
    alias = items[0].shape
    alias = iterate(items[index]) ; alias = functools.partial(identity, items[index])()
    alias = items[0] = identity(items[index]) ; alias = items.append(identity(items[index]))
    alias = (identity(items[index]), 0) ; alias = [identity(items[i]) for i in range(count)]
""")
ITEM_WRITES = {
    "constant index": "items[1] += $operand",
    "variable index": "items[index] *= $operand",
    "top down": "for i in range(len(items) - 1, 0, -1):\n    items[i - 1] += items[i].sin()",
    "bottom up": "for i in range(count - 1):\n    items[i + 1] += fc(items[i].float())",
    "retaining operand": "for i in range(count - 1):\n    items[i] += remember_copy(items[i + 1])",
    "twice": "items[index] += $operand\nitems[1] -= items[2]",
}
UNPACKINGS = split_alternatives("""
    map($function, ($first, $second, $third)) ; map($function, torch.cat([x, x, x]).exp().chunk(3))
    map($function, [x.exp() for _ in range(count)]) ; map(lambda _: $first, range(count))
    map($function, (x, x.exp(), x)) ; ($first for _ in range(count))
    [$first for _ in range(count)]
    [($function)(t) for i, t in enumerate((x.exp(), x, w.exp(), x)) if i != count - 3]
""")
ACCUMULATIONS = {
    "plain": "for _ in range(count):\n    total += $operand",
    "conditional": "for i in range(count):\n    if i != index:\n        total += $operand",
    "no iteration": "for _ in range(count - 3):\n    total += $operand",
    "alias": "old = total\nfor _ in range(count):\n    total += $operand\nprint(old)",
    "refreshed alias": """
        old = total
        total += $operand
        for _ in range(count - 3):
            old = total
        print(old)
    """,
}
MAPPED_FUNCTIONS = split_alternatives("""
    identity ; remember ; torch.tanh ; lambda t: t.t() ; lambda t: t.view(4, 4) ; lambda t: t.exp()
""")
OPERANDS = ["2", "w", "data", "x", "data.double()"]


def generate_list_script(seed: int) -> Program:
    builder = ProgramBuilder(seed)
    if builder.sample_boolean(0.7):
        has_alias = builder.sample_boolean(0.5)
        template = join_code(
            builder.choose_template("list", LISTS),
            builder.choose_template("list alias", LIST_ALIASES) if has_alias else "",
            builder.choose_template("item write", ITEM_WRITES),
            "print(list(alias or ()) if not torch.is_tensor(alias) else alias)"
            if has_alias
            else "",
            "print(items)\nloss = loss + sum(item.sum() for item in items)",
        )
    elif builder.sample_boolean(0.3):
        template = join_code(
            "total = $first if enabled else $second",
            builder.choose_template("accumulation", ACCUMULATIONS),
            "loss = loss + total.sum()",
        )
    else:
        unpacking = builder.choose_template("unpacking", UNPACKINGS)
        target, other = builder.rng.sample("qkv", 2)
        template = join_code(
            f"q, k, v = {unpacking}\n{target} *= $operand",
            f"loss = loss + {target}.sum() + {other}.sum()",
        )
    items = {name: _choose_item(builder) for name in ("first", "second", "third")}
    body = builder.expand_template(
        join_code(template, "print(x)" if builder.sample_boolean(0.5) else ""),
        operand=builder.choose_template("item operand", OPERANDS),
        function=builder.choose_template("mapped function", MAPPED_FUNCTIONS),
        **items,
    )
    code = builder.expand_template(
        FUNCTION,
        body=body,
        count=builder.choose_template("item count", COUNTS),
        index=builder.choose_template("item index", INDEXES),
    )
    return builder.build_script(join_code(code, BACKWARD))


def _choose_item(builder: ProgramBuilder) -> str:
    return builder.choose_template(
        "item", NEW_ITEMS if builder.sample_boolean(0.75) else OTHER_ITEMS
    )
