"""Templates that keep a reference to `$x`. The last line is an expression that returns it.

In `OBJECT_REFERENCES`, `$x` may be any object, so they nest: the last line refers to the object
only as `$holder`. `$name` is a variable that is bound to `$x`.
"""

from tools.fuzz.generators.builder import split_alternatives

# Expressions whose value is `$x`.
IDENTITY_EXPRESSIONS = split_alternatives("""
    $x ; $x ; ($x if enabled else None) ; (None or $x) ; (lambda t: t)($x) ; (lambda *a: a[0])($x)
    [*items for items in [[$x]]][0] ; {**d for d in [{0: $x}]}[0] ; next((*t for t in [[$x]]))
    [t for t in [$x]][0] ; {k: t for k, t in enumerate([$x])}[0] ; t"{$x}".values[0]
    max([$x], key=id) ; min([], default=$x) ; sorted([$x], key=id)[0] ; next(iter([]), $x)
    next(filter(lambda t: t is not None, [$x])) ; next(map(lambda t: t, [$x])) ; sum([[$x]], [])[0]
    functools.reduce(lambda a, b: b, [0, $x]) ; functools.reduce(torch.add, [$x]) ; {}.get(0, $x)
    operator.itemgetter(0)([$x]) ; typing.cast(object, $x) ; getattr(int, "absent", $x)
    next(zip([$x], [1]))[0] ; next(reversed([$x])) ; next(itertools.accumulate([$x]))
    dict.fromkeys([0], $x)[0] ; ([$x] * 2)[1] ; copy.copy([$x])[0] ; ($walrus := $x)
""")
OBJECT_REFERENCES = {
    "list": "$holder = [None, $x]\n$holder[-1]",
    "tuple": "$holder = ($x, 1)\n$holder[0]",
    "dict": '$holder = {"key": $x}\n$holder["key"]',
    "set": "$holder = {$x}\nnext(iter($holder))",
    "dict key": "$holder = {$x: 1}\nlist($holder)[0]",
    "frozendict": '$holder = frozendict(key=$x)\n$holder["key"]',
    "dict union": '$holder = {"other": 1} | {"key": $x}\n$holder.get("key")',
    "setdefault": "$holder = {}\n$holder.setdefault(0, $x)\n$holder[0]",
    "update": '$holder = {}\n$holder.update(key=$x)\n$holder.pop("key")',
    "slice": "$holder = [1, $x, 2][1:]\n$holder[0]",
    "slice assignment": "$holder = [1]\n$holder[:0] = [$x]\n$holder[0]",
    "slice object": "$holder = slice($x)\n$holder.stop",
    "starred target": "_, *$holder = 1, $x\n$holder[0]",
    "aliased list": "$holder = $items = []\n$items += [$x]\n$holder[0]",
    "repeated list": "$holder = [[]] * 2\n$holder[0].append($x)\n$holder[1][0]",
    "dict values view": "$items = {}\n$holder = $items.values()\n$items[0] = $x\nlist($holder)[0]",
    "dict items view": "$items = {}\n$holder = $items.items()\n$items[0] = $x\ndict($holder)[0]",
    "ChainMap": "$items = {}\n$holder = collections.ChainMap($items)\n$items[0] = $x\n$holder[0]",
    "MappingProxyType": """
        $items = {}
        $holder = types.MappingProxyType($items)
        $items[0] = $x
        $holder[0]
    """,
    "list iterator": "$items = []\n$holder = iter($items)\n$items.append($x)\nnext($holder)",
    "enumerate": "$items = []\n$holder = enumerate($items)\n$items.append($x)\nnext($holder)[1]",
    "zip": "$items = []\n$holder = zip($items, [1])\n$items.append($x)\nnext($holder)[0]",
    "generator expression": """
        $items = []
        $holder = (t for t in $items)
        $items.append($x)
        next($holder)
    """,
    "deque": "$holder = collections.deque(maxlen=2)\n$holder.appendleft($x)\n$holder[0]",
    "defaultdict": "$holder = collections.defaultdict(list)\n$holder[0].append($x)\n$holder[0][0]",
    "default factory": "$holder = collections.defaultdict(lambda t=$x: t)\n$holder[0]",
    "OrderedDict": "$holder = collections.OrderedDict(key=$x)\n$holder.popitem()[1]",
    "lazy import": "$holder = lazy_collections.deque([$x])\n$holder.pop()",
    "queue": "$holder = queue.SimpleQueue()\n$holder.put($x)\n$holder.get_nowait()",
    "heap": "$holder = []\nheapq.heappush($holder, (0, $x))\n$holder[0][1]",
    "bound append": "$holder = []\n$append = $holder.append\n$append($x)\n$holder[0]",
    "itertools.chain": "$holder = itertools.chain([], [$x])\nnext($holder)",
    "itertools.repeat": "$holder = itertools.repeat($x)\nnext($holder)",
    "itertools.tee": "$first, $holder = itertools.tee([$x])\nnext($first)\nnext($holder)",
    "SimpleNamespace": "$holder = types.SimpleNamespace(item=$x)\n$holder.item",
    "setattr": '$holder = types.SimpleNamespace()\nsetattr($holder, "item", $x)\n$holder.item',
    "vars of object": """
        $owner = types.SimpleNamespace()
        $holder = vars($owner)
        $owner.item = $x
        $holder["item"]
    """,
    "ContextVar": '$holder = contextvars.ContextVar("v")\n$holder.set($x)\n$holder.get()',
    "t-string": '$holder = t"value {$x}"\n$holder.interpolations[0].value',
    "list comprehension unpacking": "$holder = [*items for items in [[1], [$x]]]\n$holder[1]",
    "dict comprehension unpacking": "$holder = {**d for d in [{0: $x}]}\n$holder[0]",
    "lambda default": "$holder = lambda t=$x: t\n$holder()",
    "lambda keyword default": "$holder = [lambda *, t=$x: t]\n$holder[0]()",
    "def default": "def $holder(t=$x):\n    return t\n$holder()",
    "late binding": "$holder = lambda: $name\n$holder()",
    "type alias": "type $holder = $name\n$holder.__value__",
    "type parameter bound": "def $holder[T: $name](): ...\n$holder.__type_params__[0].__bound__",
    "annotation": 'def $holder(t: $name): ...\n$holder.__annotations__["t"]',
    "partial": "$holder = functools.partial(lambda t: t, $x)\n$holder()",
    "partial keywords": '$holder = functools.partial(dict, key=$x)\n$holder()["key"]',
    "function attribute": "def $holder(): ...\n$holder.item = $x\n$holder.item",
    "locals": '$holder = dict(locals())\n$holder["$name"]',
    "vars": '$holder = vars().copy()\n$holder["$name"]',
    "frame locals": '$holder = dict(sys._getframe().f_locals)\n$holder["$name"]',
    "globals": 'globals()["$key"] = $x\nglobals()["$key"]',
    "globals copy": '$holder = dict(globals())\n$holder["$name"]',
    "eval": '$holder = eval("$name")\n$holder',
    "weakref": "$holder = weakref.ref($name)\n$holder()",
    "WeakValueDictionary": "$holder = weakref.WeakValueDictionary({0: $name})\n$holder[0]",
    "match capture": "match [$x]:\n    case [$holder]:\n        pass\n$holder",
    "match mapping": "match {0: $x}:\n    case {**$holder}:\n        pass\n$holder[0]",
    "loop variable": "for $holder in [$x]:\n    pass\n$holder",
    "with target": "with contextlib.nullcontext($x) as $holder:\n    pass\n$holder",
    "walrus in comprehension": "[($holder := t) is None for t in [$x]]\n$holder",
    "class attribute": "class $holder:\n    item = $x\n$holder.item",
    "exception": """
        try:
            raise KeyError($x)
        except KeyError as error:
            $holder = error
        $holder.args[0]
    """,
    "exception group": """
        try:
            raise ExceptionGroup("group", [KeyError($x)])
        except* KeyError as group:
            $holder = group.exceptions
        $holder[0].args[0]
    """,
    "closure": """
        def $capture(t):
            return lambda: t
        $holder = $capture($x)
        $holder()
    """,
    "generator": """
        def $iterate(t):
            yield from [t]
        $holder = $iterate($x)
        next($holder)
    """,
    "generator send": """
        def $receive():
            t = yield
            yield
            yield t
        $holder = $receive()
        next($holder)
        $holder.send($x)
        next($holder)
    """,
    "mutable default": """
        def $remember(t, history=[]):
            history.append(t)
            return history[0]
        $remember($x)
        $remember(None)
    """,
    "global statement": """
        def $remember(t):
            global remembered
            remembered = t
        $remember($x)
        remembered
    """,
    "namedtuple": """
        class $Pair(typing.NamedTuple):
            item: object
            count: int = 0
        $holder = $Pair($x)._replace(count=1)
        $holder.item
    """,
    "dataclass": """
        @dataclasses.dataclass(slots=True)
        class $Record[T]:
            item: T
        $holder = dataclasses.replace($Record($x))
        $holder.item
    """,
    "descriptor": """
        class $Field:
            def __set__(self, owner, value):
                self.value = value
            def __get__(self, owner, owner_type):
                return self.value
        class $Record:
            item = $Field()
        $Record().item = $x
        $holder = $Record()
        $holder.item
    """,
    "list subclass": """
        class $Stack(list):
            def peek(self):
                return self[-1]
        $holder = $Stack([$x])
        $holder.peek()
    """,
}


def define_wrapper(*members: str) -> str:
    """A template that binds `$holder` to an object with `members`, whose `item` is `$x`."""
    constructor = "def __init__(self, item):\n        self.item = item"
    return "\n    ".join(["class $Wrapper:", constructor, *members]) + "\n$holder = $Wrapper($x)\n"


OBJECT_REFERENCES |= {
    name: define_wrapper(f"{header}:\n        return {result}") + access
    for name, header, result, access in [
        ("attribute", "def get(self)", "self.item", "$holder.item"),
        ("method", "def get(self)", "self.item", "$holder.get()"),
        ("property", "@property\n    def value(self)", "self.item", "$holder.value"),
        ("__getattr__", "def __getattr__(self, name)", "self.item", "$holder.value"),
        ("__getitem__", "def __getitem__(self, key)", "self.item", "$holder[0]"),
        ("__call__", "def __call__(self)", "self.item", "$holder()"),
        ("__iter__", "def __iter__(self)", "iter([self.item])", "[*$holder][0]"),
        ("__neg__", "def __neg__(self)", "self.item", "(-$holder)"),
        ("__radd__", "def __radd__(self, other)", "self.item", "sum([$holder])"),
        ("__lt__", "def __lt__(self, other)", "self.item", "($holder < 1)"),
        ("__eq__", "def __eq__(self, other)", "self.item", "($holder == 1)"),
    ]
}
# Aliases that OpInfo does not describe.
VIEWS = split_alternatives("""
    $x[:] ; $x[...] ; $x[None][0] ; $x.detach() ; $x.data ; (+$x) ; $x.cpu() ; $x.to($x.dtype)
    $x.type_as(data) ; torch.as_tensor($x) ; torch.asarray($x) ; nn.Identity()($x) ; $x.flatten(1)
    nn.Sequential()($x) ; nn.Dropout().eval()($x) ; copy.copy($x) ; nn.Parameter($x) ; $x.new($x)
    torch.Tensor($x) ; torch.autograd.Variable($x) ; torch.empty(0).set_($x.detach())
    torch.from_numpy($x.detach().numpy()) ; torch.from_dlpack($x.detach()) ; $x.requires_grad_()
    torch.einsum("ij->ji", $x) ; torch.einsum("ab", [$x]) ; lazy_transpose($x, 0, 1)
""")
TENSOR_REFERENCES = {
    "NumPy array": "$holder = $x.detach().numpy()\ntorch.from_numpy($holder)",
    "np.asarray": "$holder = np.asarray($x.detach()).T\ntorch.as_tensor($holder)",
    "bound method": "$holder = $x.clone\n$holder()",
    "partial of op": "$holder = functools.partial(torch.mul, $x)\n$holder(2)",
    "lazy map": "$holder = map(torch.clone, [$x])\nnext($holder)",
    "storage": "$holder = $x.untyped_storage()\ntorch.tensor($holder.tolist())",
    "data assignment": "$holder = torch.zeros(4, 4)\n$holder.data = $x\n$holder",
    "grad attribute": "$holder = torch.zeros(4, 4)\n$holder.grad = $x\n$holder.grad",
    "tensor attribute": "$holder = torch.zeros(1)\n$holder.item_ref = $x\n$holder.item_ref",
    "module attribute": "$holder = nn.Module()\n$holder.item = $x\n$holder.item",
    "register_buffer": """
        $holder = nn.Module()
        $holder.register_buffer("item", $x)
        $holder.state_dict()["item"]
    """,
    "nn.Parameter": """
        $holder = nn.Module()
        $holder.weight = nn.Parameter($x)
        next($holder.parameters())
    """,
    "layer weight": "$holder = nn.Linear(4, 4)\n$holder.weight = nn.Parameter($x)\n$holder(data)",
    "ParameterList": "$holder = nn.ParameterList([$x])\n$holder[0]",
    "from_pretrained": "$holder = nn.Embedding.from_pretrained($x)\n$holder(order)",
    "load_state_dict": """
        $holder = nn.Linear(4, 4, bias=False)
        $holder.load_state_dict({"weight": $x}, assign=True)
        $holder(data)
    """,
    "TensorDataset": "$holder = torch.utils.data.TensorDataset($x)\n$holder[:][0]",
    "Normal": "$holder = torch.distributions.Normal($x, 1.0)\n$holder.log_prob(data)",
    "Bernoulli": "$holder = torch.distributions.Bernoulli(logits=$x)\n$holder.probs",
    "AffineTransform": "$holder = torch.distributions.AffineTransform($x, 2.0)\n$holder(data)",
    "pos_weight": "$holder = nn.BCEWithLogitsLoss(pos_weight=$x)\n$holder(w, data / 2)",
    "loss weight": "$holder = nn.CrossEntropyLoss(weight=$x[0])\n$holder(w, order)",
    "sparse values": """
        $holder = torch.sparse_coo_tensor(torch.arange(4)[None], $x, (4, 4))
        $holder.to_dense()
    """,
    "forward hook": """
        $layer, $holder = nn.Identity(), []
        $layer.register_forward_hook(lambda module, inputs, output: $holder.append(output))
        $layer($x)
        $holder[0]
    """,
}
