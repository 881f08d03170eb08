"""Composes one module whose rewrite depends on slice bounds, dtypes, ranks or its list of layers.

The script calls it by a computed name, so the analysis treats it as a library's.
"""

from tools.fuzz.generators.builder import BACKWARD, ProgramBuilder, join_code, split_alternatives
from tools.fuzz.program import Program

BLOCK = """\
class Block(nn.Module):
    def __init__(self, size=1, depth=2, has_stem=True, norm="layer"):
        super().__init__()
        self.a, self.b, self.norm = nn.Linear(4, 4), nn.Linear(4, 4), nn.LayerNorm(4)
        self.gain, self.size = nn.Parameter(torch.rand(4)), size
        $body
    def forward(self, x: torch.Tensor, y: torch.Tensor, n: int):
        $write
        return h
block = globals()["".join(["Bl", "ock"])]($options)
x, y = $x, $y
with torch.autocast("cpu", enabled=$autocast):
    output = block(x, y, json.loads("$n"))
print(output, output.dtype, x)
loss = output.float().sum() + w.sum()"""
FACTORY = """\
class Factory:
    def __init__(self):
        self.entries = {}
    def add(self, name, cls):
        self.entries[name.upper()] = cls
    def __getitem__(self, name):
        if name.upper() in self.entries:
            return self.entries[name.upper()]
        raise KeyError(name)
Layers = Factory()
Layers.add("linear", nn.Linear)
Layers.add("layer", nn.LayerNorm)
Layers.add("none", nn.Identity)
Layers.add("elu", nn.ELU)
def create_layer(spec):
    name, options = spec
    return Layers[name](**options)"""
BOUNDS = split_alternatives("""
    1 ; 2 ; 3 ; -1 ; -2 ; n ; 2 * n ; self.size ; 2 * self.size ; self.size * 3 ; -self.size
    k ; 2 * k
""")
SLICES = split_alternatives("""
    p[:, :$bound] ; p[:, $bound:] ; p[..., :$bound] ; p[..., $bound:] ; p[:$bound] ; p[$bound:]
    p[:, $bound:$other] ; p[:, 1] ; p[..., -1] ; p[None, :, $bound:] ; p.t()[:, $bound:]
""")
SLICE_SOURCES = split_alternatives("""
    self.a(x) ; self.a(x) ; self.a(x).view(4, 4) ; self.a(x).view(-1).unfold(0, 4, 2)[:4]
""")
DTYPE_LEAVES = split_alternatives("""
    x ; x ; self.a(x) ; self.b(x) ; self.a(x) ; y ; self.gain ; y.sum() ; x.float() ; y.to(x.dtype)
""")
DTYPE_OPERATIONS = split_alternatives("""
    self.a($u) ; self.b($u) ; self.norm($u) ; F.gelu($u) ; ($u).sigmoid() ; ($u).softmax(-1)
    ($u) + ($v) ; ($u) * ($v) ; ($u) @ ($v) ; ($u) * 0.5 ; ($u).exp() ; ($u).to("cpu") ; $u
    ($u).masked_fill(mask, 0) ; ($u) if n > 0 else ($v) ; ($u).mean(0, dtype=torch.float32)
""")
DTYPE_WRITES = split_alternatives("""
    h += $operand ; h *= $operand ; h.sub_($operand) ; h.addcmul_(h.detach() * 2, $operand)
    h.scatter_add_(0, pick, $operand)
""")
ALLOCATIONS = split_alternatives("""
    x * 2 ; torch.zeros_like(x) ; torch.ones(4, 4) ; x.new_zeros(4, 4) ; torch.ones_like(x.t())
    torch.zeros(4, 4, dtype=y.dtype, device=y.device)
""")
INDICES = split_alternatives("rows ; rows ; keep ; rows[0] ; :, rows ; 1 ; 1:3")
FILL_VALUES = split_alternatives("""
    self.b(x[$index]) ; x[$index] * self.gain ; g[$index] ; g[$index][None] ; g[$index] * 2
    self.gain[:1] ; g[0, 0]
""")
LAYERS = split_alternatives("""
    Layers["linear"](4, 4) ; nn.Linear(4, 4) ; Layers[norm](4) ; nn.Identity()
    create_layer(("elu", {"inplace": True})) ; nn.LeakyReLU(0.1, inplace=True)
""")
LIST_EDITS = {
    "append": "layers.append($layer)",
    "conditional append": "if has_stem:\n    layers.append($layer)",
    "loop": "for _ in range(depth):\n    layers.append(nn.Linear(4, 4))",
    "long loop": "for _ in range(5):\n    layers.append($layer)",
    "checked loop": "if depth < 1:\n    raise ValueError\nlayers = [$layer for _ in range(depth)]",
    "drop first": "layers = layers[1:]",
    "replace first": "layers[0] = $layer",
    "replace last": "layers[-1] = $layer",
    "sort": "layers.sort(key=str)",
    "insert": "layers.insert(depth, $layer)",
    "drop last": "layers = layers[:-1]",
    "concatenate": "layers = layers + [nn.Linear(4, 4) for _ in range(depth)] + [$layer]",
    "repeat": "layers = [*layers, *[nn.Linear(4, 4)] * depth, $layer]",
}
INPUTS = split_alternatives("""
    w - 0.5 ; w - 0.5 ; (w - 0.5).bfloat16() ; (w - 0.5).half() ; w.t() - 0.5
""")


def generate_block_script(seed: int) -> Program:
    builder = ProgramBuilder(seed)
    rng, constructor = builder.rng, "pass"
    kind = builder.choose_template("library block", ["slices", "dtypes", "fill", "layer list"])
    if kind == "layer list":
        constructor, forward = _generate_layer_list(builder)
    else:
        generators = {"slices": _generate_slices, "dtypes": _generate_dtypes}
        forward = generators.get(kind, _generate_fill)(builder)
    is_autocast = kind == "dtypes" and builder.sample_boolean(0.8)
    options = rng.choice([1, 2]), rng.choice([0, 1, 3]), rng.choice([False, True])
    code = builder.expand_template(
        BLOCK,
        body=constructor,
        write=forward,
        options=", ".join(map(repr, (*options, rng.choice(["layer", "none"])))),
        x=rng.choice(INPUTS if is_autocast else [INPUTS[0], INPUTS[-1]]),
        y=rng.choice(INPUTS),
        autocast=str(is_autocast),
        n=str(rng.randint(-2, 2)),
    )
    return builder.build_script(join_code(FACTORY * (kind == "layer list"), code, BACKWARD))


def _generate_slices(builder: ProgramBuilder) -> str:
    bounds = builder.rng.sample(BOUNDS, 2)
    first, second = (
        builder.expand_template(
            builder.choose_template("slice", SLICES),
            bound=builder.rng.choice(bounds),
            other=builder.rng.choice(bounds),
        )
        for _ in range(2)
    )
    return join_code(
        f"p, k = {builder.choose_template('sliced', SLICE_SOURCES)}, x.size(1) // 3",
        f"first, second = {first}, {second}",
        "first += 1\nh = torch.cat([first.flatten(), second.flatten()])",
    )


def _generate_dtypes(builder: ProgramBuilder) -> str:
    def generate_expression(depth: int) -> str:
        if not depth:
            return builder.rng.choice(DTYPE_LEAVES)
        template = builder.choose_template("dtype operation", DTYPE_OPERATIONS)
        u, v = generate_expression(depth - 1), generate_expression(builder.rng.randrange(depth))
        return builder.expand_template(template, u=u, v=v)

    template = builder.choose_template("dtype write", DTYPE_WRITES)
    write = builder.expand_template(template, operand=generate_expression(1))
    return f"h = ({generate_expression(2)}) * 2\n{write}"


def _generate_fill(builder: ProgramBuilder) -> str:
    index = builder.choose_template("fill index", INDICES)
    value = builder.expand_template(builder.choose_template("fill value", FILL_VALUES), index=index)
    return join_code(
        "g, rows, keep = self.a(x), torch.tensor([2, -1, 0]), x > 0",
        f"h = {builder.choose_template('allocation', ALLOCATIONS)}",
        "row = h[0]" if (has_alias := builder.sample_boolean(0.3)) else "",
        f"h[{index}] = {value}",
        "h = h + row" if has_alias else "",
    )


def _generate_layer_list(builder: ProgramBuilder) -> tuple[str, str]:
    edits = [
        builder.expand_template(
            builder.choose_template("list edit", LIST_EDITS),
            layer=builder.choose_template("layer", LAYERS),
        )
        for _ in range(builder.rng.randint(1, 4))
    ]
    constructor = join_code("layers = []", *edits, "self.layers = nn.ModuleList(layers)")
    start = builder.choose_template("loop input", ["x", "x if n > 0 else x[:]", "self.b(x)"])
    loop = "for layer in self.layers:\n    h = layer(h)"
    return constructor, join_code(f"h = skip = {start}", loop, "h *= 2\nh = h + skip")
