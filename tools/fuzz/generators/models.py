"""Composes training scripts whose model has in-place layers, parameters and buffers."""

from tools.fuzz.generators.builder import ProgramBuilder, join_code, split_alternatives
from tools.fuzz.program import Program

MODEL = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = $first
        self.activation = $activation
        self.last = nn.Linear(4, 4)
        $body
    def forward(self, x):
        $write
        return self.last(h)
model = Net()
print([name for name, _ in model.named_parameters()])"""
FIRST_LAYERS = split_alternatives("""
    nn.Linear(4, 4) ; nn.Linear(4, 4) ; nn.Sequential(nn.Linear(4, 4), nn.Sigmoid())
    nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)) ; nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    nn.Sequential(nn.Linear(4, 4), nn.ReLU(inplace=True)) ; nn.Identity()
""")
ACTIVATIONS = split_alternatives("""
    nn.ReLU(inplace=True) ; nn.LeakyReLU(0.1, True) ; nn.SiLU(inplace=True) ; nn.Dropout(0.5, True)
    nn.Hardtanh(0.1, 0.4, inplace=True) ; nn.Sequential(nn.ELU(inplace=True), nn.Linear(4, 4))
""")
FORWARDS = {
    "nested calls": "h = self.activation(self.first(x))",
    "residual": "h = self.activation(self.first(x))\nh += x",
    "residual before activation": "h = self.first(x)\nh += x\nh = self.activation(h)",
    "skip connection": "skip = self.first(x)\nh = self.activation(skip) + skip",
    "result dropped": "h = self.first(x)\nself.activation(h)",
    "loop": "h = x\nfor layer in (self.first, self.activation):\n    h = layer(h)",
    "children": "h = x\nfor layer in list(self.children())[:2]:\n    h = layer(h)",
    "computed name": 'h = x\nfor key in "first activation".split():\n    h = getattr(self, key)(h)',
}
STATE_VALUES = split_alternatives("""
    torch.rand(4, 4) ; data ; data.clone() ; data.t() ; torch.rand(1, 4).expand(4, 4)
    torch.rand(4, 1).expand(-1, 4) ; data.double().float()
""")
STATE_DEFINITIONS = {
    "nn.Parameter": "self.scale = nn.Parameter($value)",
    "nn.Parameter variable": "scale = nn.Parameter($value)\nself.scale = scale",
    "nn.Parameter of attribute": "self.base = $value\nself.scale = nn.Parameter(self.base)",
    "nn.Parameter initialized": """
        scale = nn.Parameter($value)
        scale.data.mul_(2)
        self.scale = scale
    """,
    "register_parameter": 'self.register_parameter("scale", nn.Parameter($value))',
    "register_buffer": 'self.register_buffer("scale", $value)',
    "nn.Buffer": "self.scale = nn.Buffer($value)",
    "attribute": "self.scale = $value",
    "tied weight": "self.scale = self.last.weight",
}
STATE_READS = ["h = h * self.scale", "h = h + self.scale", "h = h @ self.scale", "h *= self.scale"]
STATE_WRITES = {
    "no_grad method": "with torch.no_grad():\n    $owner.scale.mul_(0.5)",
    "no_grad operator": "with torch.no_grad():\n    $owner.scale *= 0.5",
    "no_grad index": "with torch.no_grad():\n    $owner.scale[0] = 1",
    "no_grad mask": "with torch.no_grad():\n    $owner.scale[mask] = 0",
    "no_grad variable": "scale = $owner.scale\nwith torch.no_grad():\n    scale += 1",
    "data": "$owner.scale.data.clamp_(0.4, 0.6)",
    "detach": "$owner.scale.detach().add_(1)",
    "init": "nn.init.normal_($owner.scale)",
    "operator": "$owner.scale += 1",
    "shared source": "data.mul_(0.5)",
}
# These define `output` from `inputs`. `$body` is the training loop.
CALLERS = {
    "plain": ("$body", "output = model(inputs)"),
    "input reused": ("$body", "output = model(inputs) + inputs"),
    "two forwards": ("$body", "output = model(inputs) + model(inputs * 2)"),
    "forward hook": (
        "features = []\n"
        "model.first.register_forward_hook(lambda m, i, output: features.append(output))\n$body",
        "output = model(inputs) + features.pop()",
    ),
    "pre-forward hook": (
        "features = {}\nfor name, layer in model.named_children():\n"
        "    layer.register_forward_pre_hook(features.__setitem__)\n$body",
        "output = model(inputs) + features[model.activation][0]",
    ),
    "stages": (
        "stages = nn.Sequential(*model.children())\n$body",
        "low = stages[:1](inputs)\noutput = stages[1:](low) + low + model(inputs)",
    ),
    "create_feature_extractor": (
        "from torchvision.models.feature_extraction import create_feature_extractor\n"
        'extractor = create_feature_extractor(model, {"first": "low", "last": "high"})\n$body',
        'features = extractor(inputs)\noutput = features["low"] + features["high"]',
    ),
    "deepcopy": (
        "teacher = copy.deepcopy(model)\nteacher.first = nn.Identity()\n$body",
        "output = teacher(inputs) + model(inputs * 2) + inputs",
    ),
    "autocast": ("$body", 'with torch.autocast("cpu"):\n    output = model(inputs)'),
}
OPTIMIZER_OPTIONS = ["foreach=False", "foreach=True", "momentum=0.9, weight_decay=0.1"]
RATE_UPDATES = ["rate *= 0.5", "rate.mul_(0.5)", "rate.fill_(0.01)"]


def generate_model_script(seed: int) -> Program:
    builder = ProgramBuilder(seed)
    forward = builder.choose_template("forward", FORWARDS)
    caller = builder.choose_template("caller", list(CALLERS))
    state_definition = ""
    state_writes = dict.fromkeys(["before read", "after read", "before backward", "after step"], "")
    # Tracing runs a write to plain state once and folds the result into a constant.
    if caller != "create_feature_extractor" and builder.sample_boolean(0.6):
        state_definition = builder.expand_template(
            builder.choose_template("state", STATE_DEFINITIONS),
            value=builder.choose_template("state value", STATE_VALUES),
        )
        position = builder.choose_template("state write position", list(state_writes))
        state_writes[position] = builder.expand_template(
            builder.choose_template("state write", STATE_WRITES),
            owner="self" if position.endswith("read") else "model",
        )
        read = builder.choose_template("state read", STATE_READS)
        forward = join_code(forward, state_writes["before read"], read, state_writes["after read"])
    model = builder.expand_template(
        MODEL,
        first=builder.choose_template("first layer", FIRST_LAYERS),
        activation=builder.choose_template("activation", ACTIVATIONS),
        body=state_definition or "pass",
        write=forward,
    )

    options = builder.choose_template("optimizer", OPTIMIZER_OPTIONS)
    has_tensor_rate = builder.sample_boolean(0.1)
    setup, call = CALLERS[caller]
    iteration = join_code(
        builder.choose_template("rate update", RATE_UPDATES) if has_tensor_rate else "",
        "optimizer.zero_grad()\ninputs = torch.randn(4, 4)",
        call,
        "loss = output.square().mean()" + (" + rate" if has_tensor_rate else ""),
        state_writes["before backward"],
        "loss.backward()\noptimizer.step()\nprint(loss)",
        state_writes["after step"],
    )
    loop = builder.expand_template("for step in range(2):\n    $body", body=iteration)
    return builder.build_script(
        join_code(
            model,
            "rate = torch.tensor(0.1)" if has_tensor_rate else "rate = 0.1",
            f"optimizer = torch.optim.SGD(model.parameters(), lr=rate, {options})",
            builder.expand_template(setup, body=loop),
            "print(model.state_dict())",
        )
    )
