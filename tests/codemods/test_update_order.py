"""`step-order` for an update that is conditional, or is made by a helper function."""

import pytest

import inplace_fix
from tools.fuzz.execution import compare_executions, run_program
from tools.fuzz.program import Program

SCRIPT = """\
import torch
from torch import nn
def apply_loss(optimizer, loss):
    optimizer.zero_grad()
    loss.backward(retain_graph=True)
    optimizer.step()
actor, critic = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
actor_optimizer = torch.optim.SGD(actor.parameters(), lr=0.1)
critic_optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
for step in range(4):
    x = torch.randn(5, 4)
    actor_loss = -critic(actor(x)).mean()
    critic_loss = critic(x).square().mean()
{updates}
print(actor.state_dict(), critic.state_dict())
critic.zero_grad()
"""
CRITIC_CALL = "    apply_loss(critic_optimizer, critic_loss)"
ACTOR_CALL = "    apply_loss(actor_optimizer, actor_loss)"
CRITIC_UPDATE = """\
    # Train the critic.
    critic_optimizer.zero_grad()
    critic_loss.backward()
    nn.utils.clip_grad_norm_(critic.parameters(), 0.1)
    critic_optimizer.step()"""
DELAYED_UPDATE = """\
    # Train the actor.
    if step % 2 == 0:
        actor_optimizer.zero_grad()
        actor_loss.backward()
        actor_optimizer.step()  # every other step"""
WITH_HELPER = SCRIPT.format(updates=f"{CRITIC_CALL}\n{ACTOR_CALL}")
WITH_DELAY = SCRIPT.format(updates=f"{CRITIC_UPDATE}\n\n{DELAYED_UPDATE}")


def write_fixes(directory, source, **options):
    path = directory / "main.py"
    path.write_text(source)
    return inplace_fix.check(path, **options).write(), path.read_text()


def assert_same_results(source, fixed):
    expected = run_program(Program((source,)), clone_saved=True)
    assert not expected.exception
    assert compare_executions(expected, run_program(Program((fixed,)), clone_saved=False)) is None


@pytest.mark.parametrize(
    ("source", "expected_updates"),
    [
        (WITH_HELPER, f"{ACTOR_CALL}\n{CRITIC_CALL}"),
        (WITH_DELAY, f"{DELAYED_UPDATE}\n\n{CRITIC_UPDATE}"),
    ],
    ids=["helper", "delayed"],
)
def test_update_moves_above_the_step_that_breaks_it(source, expected_updates, tmp_path):
    _, fixed = write_fixes(tmp_path, source)
    assert fixed == SCRIPT.format(updates=expected_updates)
    assert_same_results(source, fixed)


@pytest.mark.parametrize(
    ("source", "old", "new"),
    [
        (WITH_HELPER, "    optimizer.step()", "    optimizer.step()\n    print(loss)"),
        (WITH_HELPER, "    optimizer.zero_grad()\n", ""),
        (WITH_HELPER, "SGD(actor.parameters()", "SGD([*actor.parameters(), critic[0].bias]"),
        (WITH_HELPER, "critic(x).square()", "critic(actor(x)).square()"),
        (WITH_HELPER, ACTOR_CALL, f"{ACTOR_CALL}\n    print(critic[0].bias.grad)"),
        (WITH_HELPER, "r, critic_loss)", "r, critic_loss * actor.bias.data[0])"),
        (WITH_DELAY, "step % 2 == 0", "critic[2].bias.data != 0"),
        (WITH_DELAY, "# every other step", "\n        print(critic[2].bias)"),
        (WITH_DELAY, "    critic_optimizer.zero_grad()", "    if step % 2: critic.zero_grad()"),
    ],
    ids=[
        "helper prints",
        "gradients accumulate",
        "shared parameter",
        "critic loss reaches the actor",
        "gradient is read",
        "argument reads the actor",
        "condition reads the critic",
        "update reads the critic",
        "conditional zero_grad",
    ],
)
def test_update_that_depends_on_the_order_is_not_moved(source, old, new, tmp_path):
    assert old in source
    source = source.replace(old, new)
    result, fixed = write_fixes(tmp_path, source)
    assert result.findings
    assert "step-order" not in {fix.rewrite.value for fix in result.fixes}
    if result.fixes:
        assert_same_results(source, fixed)


def test_move_is_unsafe_if_the_caller_supplies_the_optimizers(tmp_path):
    header = """\
import torch
def train(actor, critic, actor_optimizer, critic_optimizer, x, step):
    actor_loss = -critic(actor(x)).mean()
    critic_loss = critic(x).square().mean()
"""
    critic_update = "\n".join(line for line in CRITIC_UPDATE.split("\n") if "clip" not in line)
    source = f"{header}{critic_update}\n\n{DELAYED_UPDATE}\n"
    assert write_fixes(tmp_path, source)[1] == source
    _, fixed = write_fixes(tmp_path, source, unsafe_fixes=True)
    assert fixed == f"{header}{DELAYED_UPDATE}\n\n{critic_update}\n"
