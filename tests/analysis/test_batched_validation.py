"""Validating the fixes for many findings together selects the same fixes as one by one."""

from dataclasses import replace

import pytest

from inplace_fix_codemods import selection, validation

FAULTS = {
    "plain": "h = layer(x).sigmoid()\nh += 1\nh.sum().backward()\n",
    "one fix for two writes": "h = layer(x).sigmoid()\nh += 1\nh *= 2\nh.sum().backward()\n",
    "alias is read": "h = layer(x).sigmoid()\nv = h[0]\nh += 1\n(h.sum() + v.sum()).backward()\n",
    "indexed": "h = layer(x).sigmoid()\nh[0] = 1\nh.sum().backward()\n",
    "leaf": "w = torch.ones(2, requires_grad=True)\nw.sum().backward()\nw -= w.grad\nw *= 2\n",
    "stale graph": (
        "o = torch.optim.SGD(layer.parameters(), 0.1)\nloss = layer(layer(x)).sum()\n"
        "loss.backward(retain_graph=True)\no.step()\nloss.backward()\no.step()\n"
    ),
}
SETUP = "layer = nn.Linear(4, 4)\nx = torch.randn(3, 4)\n"


def create_functions(bodies):
    indented = ("".join(f"    {line}\n" for line in body.splitlines()) for body in bodies)
    return "".join(f"def f{n}():\n{body}f{n}()\n" for n, body in enumerate(indented))


def count_validations(sandbox, monkeypatch, text):
    analyze_tasks, calls = validation.analyze_tasks, []

    def record_call(*arguments):
        calls.append(arguments)
        return analyze_tasks(*arguments)

    sandbox.write({"main.py": SETUP + text})
    with monkeypatch.context() as patch:
        patch.setattr(validation, "analyze_tasks", record_call)
        assert all(proposal.fixes for proposal in sandbox.check().plan.proposals)
    return len(calls)


@pytest.mark.parametrize("join_faults", ["".join, create_functions])
def test_batches_select_the_same_fixes(sandbox, monkeypatch, join_faults):
    sandbox.write({"main.py": SETUP + join_faults([*FAULTS.values()] * 3)})
    batched = sandbox.check().plan.proposals
    assert len(batched) >= 3 * len(FAULTS)
    # Findings that share a line are in different batches.
    monkeypatch.setattr(selection.FixSelector, "_get_involved_lines", lambda *_: {("", 0)})
    assert batched == sandbox.check().plan.proposals


@pytest.mark.parametrize("name", ["plain", "one fix for two writes", "alias is read", "indexed"])
@pytest.mark.parametrize("join_faults", ["".join, create_functions])
def test_validation_count_does_not_grow_with_the_faults(sandbox, monkeypatch, join_faults, name):
    few, many = (
        count_validations(sandbox, monkeypatch, join_faults([FAULTS[name]] * count))
        for count in (2, 20)
    )
    assert few == many


def test_an_invalid_candidate_does_not_reject_the_rest_of_its_batch(sandbox, monkeypatch):
    generate_fixes = selection.generate_fixes

    def break_first_write(request):
        for fix in generate_fixes(request):
            is_broken = request.location.span.line == first_line
            edits = tuple(edit._replace(text=")") for edit in fix.edits)
            yield replace(fix, edits=edits) if is_broken else fix

    sandbox.write({"main.py": SETUP + FAULTS["plain"] * 12})
    first_line = sandbox.check().findings[0].line
    monkeypatch.setattr(selection, "generate_fixes", break_first_write)
    assert [bool(p.safe_fix) for p in sandbox.check().plan.proposals] == [False] + [True] * 11
