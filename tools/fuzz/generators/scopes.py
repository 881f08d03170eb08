"""Templates that put statements into a block or a scope."""

# These run `$body` in the current scope.
BLOCKS = {
    "if": "if enabled:\n    $body",
    "else": "if disabled:\n    pass\nelse:\n    $body",
    "for": "for _ in range(2):\n    $body",
    "for else": "for _ in range(disabled):\n    break\nelse:\n    $body",
    "while": "$count = 0\nwhile ($count := $count + 1) < 3:\n    $body",
    "while break": "while True:\n    $body\n    break",
    "with": "with contextlib.nullcontext():\n    $body",
    "suppress": "with contextlib.suppress(KeyError):\n    $body\n    raise KeyError",
    "try": "try:\n    $body\nfinally:\n    pass",
    "finally": "try:\n    pass\nfinally:\n    $body",
    "except": "try:\n    raise KeyError\nexcept KeyError:\n    $body",
    "except*": "try:\n    raise KeyError\nexcept* KeyError:\n    $body",
    "match": "match enabled:\n    case False:\n        pass\n    case _:\n        $body",
}
DTYPE_MODES = {
    "autocast": 'with torch.autocast("cpu", dtype=torch.bfloat16):\n    $body',
    "autocast to half": 'with torch.autocast("cpu", torch.float16, enabled):\n    $body',
    "set_default_dtype": "torch.set_default_dtype(torch.float64)\n$body",
}
TORCH_MODES = DTYPE_MODES | {
    "no_grad": "with torch.no_grad():\n    $body",
    "set_grad_enabled": "torch.set_grad_enabled(False)\n$body\ntorch.set_grad_enabled(True)",
}
# These run `$body`, a write to the variable `$x`, in a nested scope. `$declaration` is `global`
# or `nonlocal`.
NESTED_SCOPES = {
    "free variable": """
        def $update():
            $body
        $update()
    """,
    "free variable returned": """
        def $update():
            $body
            return ($x * 2).sum()
        loss = loss + $update()
    """,
    "declared variable": """
        def $update():
            $declaration $x
            $body
        $update()
    """,
    "default argument": """
        def $update($x=$x):
            $body
            return ($x * 2).sum()
        loss = loss + $update() + $update()
    """,
    "class body": """
        class $Namespace:
            $body
    """,
    "generator": """
        def $update():
            $declaration $x
            yield
            $body
            yield
        list($update())
    """,
    "method": """
        class $Updater:
            def run(self):
                $body
                return ($x * 2).sum()
        loss = loss + $Updater().run()
    """,
}
# These pass `$x` to code that runs `$write`, a write to its variable `t`.
CALLEES = {
    "procedure": """
        def $update(t):
            $write
        $update($x)
    """,
    "result rebound": """
        def $update(t):
            $write
            return t
        $x = $update($x)
    """,
    "private function": """
        def $_update(t):
            $write
            return (t * 2).sum()
        loss = loss + $_update($x)
    """,
    "generic function": """
        def $update[T: torch.Tensor](*, t: T) -> T:
            $write
            return t
        $x = $update(**{"t": $x})
    """,
    "module": """
        class $Block(nn.Module):
            def forward(self, t):
                $write
                return t
        $x = $Block()($x)
    """,
    "map callback": """
        def $update(t):
            $write
            return (t * 2).sum()
        loss = loss + sum(map($update, [$x]))
    """,
    "context manager": """
        @contextlib.contextmanager
        def $updating(t):
            yield t
            $write
        with $updating($x):
            print($x)
    """,
    "operator overload": """
        class $Updater:
            def __matmul__(self, t):
                $write
                return t
        $x = $Updater() @ $x
    """,
    "decorated function": """
        def $trace(function):
            def wrapper(*arguments):
                result = function(*arguments)
                print(arguments)
                return result
            return wrapper
        @$trace
        def $update(t):
            $write
            return t
        $x = $update($x)
    """,
}
# These hold the whole computation, which takes `source` and defines `loss`. The last line calls
# it with `$argument`.
ENTRY_POINTS = {
    "function": """
        def compute(source):
            $body
            return loss
        loss = compute($argument)
    """,
    "forward": """
        class Net(nn.Module):
            def forward(self, source):
                $body
                return loss
        loss = Net()($argument)
    """,
    "static method": """
        class Task[T]:
            @staticmethod
            def compute(source: T):
                $body
                return loss
        loss = Task.compute($argument)
    """,
    "closure": """
        def create_closure(source):
            def compute():
                $body
                return loss
            return compute
        loss = create_closure($argument)()
    """,
    "generator": """
        def iterate_losses(source):
            $body
            yield loss
        loss = next(iterate_losses($argument))
    """,
    "coroutine": """
        async def compute(source):
            $body
            return loss
        def run_coroutine(coroutine):
            try:
                coroutine.send(None)
            except StopIteration as stop:
                return stop.value
        loss = run_coroutine(compute($argument))
    """,
    "computed name": """
        def compute(source):
            $body
            return loss
        loss = globals()["".join(["com", "pute"])]($argument)
    """,
}
