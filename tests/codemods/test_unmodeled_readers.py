"""`inputs=` drops a gradient, so it is safe only if nothing unmodeled can read that gradient."""

import pytest

import inplace_fix

LOOPS = {
    "step-order": """
    fake = D(G(torch.randn(6, 2))).mean()
    d_loss = fake - D(torch.randn(6, 4)).mean()
    d_opt.zero_grad()
    d_loss.backward(retain_graph=True)
    d_opt.step()
    g_opt.zero_grad()
    (-fake).backward()
    g_opt.step()
""",
    "backward-inputs": """
    g_loss = G(torch.randn(6, 2)).square().mean() + D[0].weight.square().sum()
    d_opt.zero_grad()
    D(torch.randn(6, 4)).mean().backward()
    d_opt.step()
    g_opt.zero_grad()
    g_loss.backward()
    g_opt.step()
""",
}
PROGRAM = """import atexit, torch, tracker
from torch import nn
G, D = nn.Linear(2, 4), nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
g_opt = torch.optim.SGD(G.parameters(), lr=0.1)
d_opt = torch.optim.SGD(D.parameters(), lr=0.1)
{setup}
for step in range(4):{loop}    {statement}
"""
READER = "def read():\n    return D[0].weight.grad.sum()\n"
METHOD = "class Hook{}:\n    def {}(self):\n        return str(D[0].weight.grad)\nhook = Hook()"

# The code before the loop, and the last statement of the loop.
READERS = {
    "module argument": ("", "tracker.log_gradients(D)"),
    "retained module": ("tracker.watch(D)", "tracker.flush()"),
    "retained optimizer": ("monitor = tracker.Monitor(d_opt)", "monitor.flush()"),
    "parameter list": ("", "tracker.log(list(D.parameters()))"),
    "parameter in a dict": ("", "tracker.log({'weight': D[0].weight})"),
    "attribute of an unknown object": ("run = tracker.init()\nrun.model = D", "run.flush()"),
    "callback that passes a global": ("atexit.register(lambda: tracker.log(D))", "pass"),
    "nested callback": (READER + "def report():\n    read()\natexit.register(report)", "pass"),
    "lambda that calls a reader": (READER + "atexit.register(lambda: read())", "pass"),
    "framework method": (METHOD.format("(tracker.Callback)", "on_step"), "tracker.fire(hook)"),
    "special method": (METHOD.format("", "__repr__"), "print([hook])"),
    "stored generator": ("norms = (D[0].weight.grad for _ in range(9))", "print(next(norms))"),
    "generator function": (READER.replace("return", "while True: yield") + "g = read()", "next(g)"),
    "unknown parameter": ("", "print(tracker.find_parameter().grad)"),
}
NON_READERS = {
    "nothing": ("", "pass"),
    "scheduler": ("decay = torch.optim.lr_scheduler.StepLR(d_opt, 1)", "decay.step()"),
    "checkpoint": ("", "torch.save([D.state_dict(), d_opt.state_dict(), D], 'last.pt')"),
    "other module": ("tracker.watch(G)", "tracker.log(step)"),
    "direct call": ("def log(m):\n    print(sum(p.grad.sum() for p in m.parameters()))", "log(G)"),
}


def find_safe_rewrites(directory, rewrite, setup, statement):
    source = PROGRAM.format(setup=setup, loop=LOOPS[rewrite], statement=statement)
    (directory / "main.py").write_text(source)
    result = inplace_fix.check(directory / "main.py")
    assert result.findings
    return {fix.rewrite.value for fix in result.fixes}


@pytest.mark.parametrize("rewrite", LOOPS)
@pytest.mark.parametrize("reader", READERS)
def test_possible_reader_blocks_the_fix(tmp_path, rewrite, reader):
    assert find_safe_rewrites(tmp_path, rewrite, *READERS[reader]).isdisjoint(LOOPS)


@pytest.mark.parametrize("rewrite", LOOPS)
@pytest.mark.parametrize("code", NON_READERS)
def test_code_that_cannot_read_the_gradient_allows_the_fix(tmp_path, rewrite, code):
    assert find_safe_rewrites(tmp_path, rewrite, *NON_READERS[code]) == {rewrite}


def test_file_that_imports_the_script_may_read_the_gradient(tmp_path):
    (tmp_path / "report.py").write_text("import main\nprint(main.D[0].weight.grad)\n")
    assert find_safe_rewrites(tmp_path, "step-order", "", "pass").isdisjoint(LOOPS)
