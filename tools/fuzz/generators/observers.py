"""Templates that make the program's output depend on `$x`. `$body` is the write."""

from tools.fuzz.generators.builder import join_code
from tools.fuzz.generators.references import define_wrapper

# These read `$x` once, after the write.
READS = {
    "print": "print($x)",
    "tolist": "print($x.tolist())",
    "item": "print($x.sum().item())",
    "linear loss": "loss = loss + ($x * 1.5).sum()",
    "quadratic loss": "loss = loss + $x.square().sum()",
    "weighted loss": "loss = loss + (w * $x.sum()).mean()",
}
INDIRECT_READS = {
    "f-string": 'print(f"{$x}")',
    "percent format": 'print("%s" % ($x,))',
    "str.format": 'print("{}".format($x))',
    "t-string": 'print(t"{$x.sum()}".values)',
    "t-string format": 'print(t"{1:{$x.sum().item()}}".interpolations[0].format_spec)',
    "list unpacking": "print([*row for row in [[$x]]])",
    "dict unpacking": "print({**row for row in [{0: $x}]})",
    "generator unpacking": "print(list(*row for row in [[$x]]))",
    "assert message": """
        try:
            assert disabled, $x
        except AssertionError as error:
            print(error.args)
    """,
    "match guard": "match 0:\n    case 0 if print($x):\n        pass",
    "default argument": "print((lambda t=$x.clone(): t)())",
    "class keyword": "class $Tagged(metaclass=lambda *a, tag: print(tag), tag=$x): ...",
    "decorator argument": "@(lambda t: lambda f: print(t))($x)\ndef $unused(): ...",
    "subscript bound": "print(range(10**6)[: int($x.sum().abs() * 100)])",
}
METADATA_READS = {
    "dtype": "print($x.dtype)",
    "stride": "print($x.stride())",
    "is_contiguous": "print($x.is_contiguous(), $x.t().is_contiguous())",
    "view": "print($x.view(-1))",
    "transposed view": "print($x.t().view(-1))",
    "requires_grad": "print($x.requires_grad)",
    "random like": "print(torch.rand_like($x))",
    "layer input": "loss = loss + fc($x).sum()",
}
OBSERVERS = {
    "is": "$alias = $x\n$body\nprint($alias is $x)",
    "id": "$seen = {id($x)}\n$body\nprint(id($x) in $seen)",
    "hash": "$seen = hash($x)\n$body\nprint(hash($x) == $seen)",
    "set membership": "$seen = {$x}\n$body\nprint($x in $seen)",
    "data_ptr": "$address = $x.data_ptr()\n$body\nprint($x.data_ptr() == $address)",
    "weakref liveness": "$reference = weakref.ref($x)\n$body\nprint($reference() is $x)",
    "tensor attribute": '$x.tag = 1\n$body\nprint(hasattr($x, "tag"))',
    "retain_grad": "$x.retain_grad()\n$body\nprint($x.retains_grad)",
    "gradient hook": "$x.register_hook(lambda gradient: gradient * 2)\n$body",
    "hook closure": "w.register_hook(lambda gradient, t=$x: gradient * t.sum().item())\n$body",
    "partial hook": """
        def $scale(t, gradient):
            return gradient * t.sum().item()
        w.register_hook(functools.partial($scale, $x))
        $body
    """,
    "pre-forward hook": """
        $layer = nn.Identity()
        $layer.register_forward_pre_hook(lambda module, inputs, t=$x: t * 2)
        $body
        print($layer(data))
    """,
    "SGD lr": """
        $parameter = torch.ones(2, requires_grad=True)
        $optimizer = torch.optim.SGD([$parameter], lr=$x[0, 0].detach())
        $body
        $parameter.sum().backward()
        $optimizer.step()
        print($parameter)
    """,
    "optimizer parameter": """
        $optimizer = torch.optim.SGD([$x], lr=0.1)
        $body
        print($optimizer.param_groups[0]["params"])
    """,
    "growing list": """
        $items = [data]
        for $index, $item in enumerate($items):
            print($item)
            if $index == 0:
                $items.append($x)
                $body
    """,
    "worklist": """
        $pending = collections.deque([None])
        while $pending:
            if ($item := $pending.popleft()) is not None:
                print($item)
                continue
            $pending.append($x)
            $body
    """,
    "previous iteration": """
        $previous = data
        for _ in range(2):
            print($previous)
            $previous = $x
            $body
    """,
    "suspended generator": """
        def $monitor(t):
            yield
            print(t)
        for _ in $monitor($x):
            $body
    """,
    "contextmanager": """
        @contextlib.contextmanager
        def $monitor(t):
            yield
            print(t)
        with $monitor($x):
            $body
    """,
    "ExitStack": """
        with contextlib.ExitStack() as $stack:
            $stack.callback(print, $x)
            $body
    """,
    "finally": "$alias = $x\ntry:\n    $body\nfinally:\n    print($alias)",
    "exception handler": """
        $alias = $x
        try:
            $body
            int("not a number")
        except ValueError:
            print($alias)
    """,
    "__enter__": define_wrapper(
        "def __enter__(self):\n        return self.item", "def __exit__(self, *a): ..."
    )
    + "$body\nwith $holder as $alias:\n    print($alias)",
    "__exit__": define_wrapper(
        "def __enter__(self): ...", "def __exit__(self, *a):\n        print(self.item)"
    )
    + "with $holder:\n    $body",
    "__del__": define_wrapper("def __del__(self):\n        print(self.item)")
    + "$body\ndel $holder",
}

# In these, the tensor is read only by a callback, and only the callback's result is printed.
_CHECKSUM = "$items = [$x]\n$checksum = $items[0].sum().item()\n$body\n"
_UNCHANGED = "lambda t: t is not None and t.sum().item() == $checksum"
OBSERVERS |= {
    f"{name} callback": _CHECKSUM + f"print({expression})".replace("$unchanged", _UNCHANGED)
    for name, expression in {
        "filter": "len(list(filter($unchanged, $items)))",
        "map": "list(map($unchanged, $items))",
        "sorted": "sorted([*$items, None], key=$unchanged)[0] is None",
        "min": "min([*$items, None], key=$unchanged) is None",
        "max": "max([None, *$items], key=$unchanged) is None",
        "partial": "functools.partial($unchanged, *$items)()",
        "reduce": "functools.reduce(lambda total, t: total + t.sum().item(), $items, 0)",
        "takewhile": "len(list(itertools.takewhile($unchanged, $items)))",
        "groupby": "[key for key, _ in itertools.groupby($items, $unchanged)]",
        "starmap": "list(itertools.starmap($unchanged, [$items]))",
        "bisect": "bisect.bisect($items, False, key=$unchanged)",
        "nlargest": "heapq.nlargest(1, [None, *$items], key=$unchanged)[0] is None",
    }.items()
}

# In these, the tensor is read only by a special method that Python calls implicitly.
_HAS_CHANGED = "self.item.sum().item() != self.checksum"
OBSERVERS |= {
    f"{method.partition('(')[0]} via {expression}": join_code(
        define_wrapper(f"def {method}:\n        return {result}").strip(),
        "$holder.checksum = $holder.item.sum().item()",
        "$body",
        f"print({expression})",
    )
    for method, result, expression in [
        ("__lt__(self, other)", _HAS_CHANGED, "sorted([0, $holder])[0] is $holder"),
        ("__lt__(self, other)", _HAS_CHANGED, "min(0, $holder) is $holder"),
        ("__eq__(self, other)", _HAS_CHANGED, "[$holder].count(0)"),
        ("__eq__(self, other)", _HAS_CHANGED, "0 in [$holder]"),
        ("__bool__(self)", _HAS_CHANGED, "1 if $holder else 2"),
        ("__bool__(self)", _HAS_CHANGED, "not $holder"),
        ("__len__(self)", f"int({_HAS_CHANGED})", "len($holder)"),
        ("__index__(self)", f"int({_HAS_CHANGED})", "[1, 2][$holder]"),
        ("__hash__(self)", f"int({_HAS_CHANGED})", "hash($holder)"),
        ("__contains__(self, key)", _HAS_CHANGED, "0 in $holder"),
        ("__float__(self)", "self.item.sum().item() * 1.0", "float($holder)"),
        ("__repr__(self)", "str(self.item.tolist())", "repr([$holder])"),
        ("__str__(self)", "str(self.item.tolist())", "$holder"),
        ("__format__(self, spec)", "str(self.item.tolist())", 'f"{$holder:>4}"'),
    ]
}

# `$x` is a variable in these. `# %%` starts a cell.
NOTEBOOK_OBSERVERS = {
    "displayed value": "$body\n# %%\n$x\n# %%",
    "displayed container": "$body\n# %%\n[$x, 1]\n# %%",
    "display": "$body\ndisplay($x)",
    "output history": "# %%\n$x\n# %%\n$alias = _\n$body\nprint($alias)",
    "shell braces": "$body\n!echo {$x.sum()}",
    "shell variable": "$body\n$output = !echo $$x\nprint($output)",
    "%store": "$body\n%store $x",
    "%time": "$body\n%time print($x)",
    "%%time": "$body\n# %%\n%%time\n$x\n# %%",
    "indented cell": "$body\n# %%\n  print($x)\n# %%",
}
