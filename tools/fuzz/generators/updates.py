"""Composes actor-critic scripts whose optimizers step between a forward pass and its backward."""

import textwrap

from tools.fuzz.generators.builder import ProgramBuilder, join_code, split_alternatives
from tools.fuzz.program import Program

SCRIPT = """\
def apply_loss(optimizer, loss):
    $write
encoder, actor = nn.Linear(4, 4), nn.Linear(4, 4)
critic, baseline = (nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1)) for _ in range(2))
actor_optimizer = torch.optim.SGD($actor_parameters, lr=0.1, weight_decay=0.1)
critic_optimizer = torch.optim.SGD($critic_parameters, lr=0.1, weight_decay=0.1)
baseline_optimizer = torch.optim.SGD(baseline.parameters(), lr=0.1)
for step in range(4):
    features = $features
    action = actor(features).tanh()
    actor_loss = -torch.min(critic(action), baseline(action)).mean()
    critic_loss = ($prediction).square().mean()
    baseline_loss = baseline(data).square().mean()
    $body
    print(actor_loss, critic_loss)
for network in (encoder, actor, critic, baseline):
    print(network.state_dict())
    network.zero_grad()"""
HELPERS = {
    "plain": "optimizer.zero_grad()\nloss.backward(retain_graph=True)\noptimizer.step()",
    "freeing": "optimizer.zero_grad()\nloss.backward()\noptimizer.step()",
    "logging": "optimizer.zero_grad()\nloss.backward()\nprint(loss)\noptimizer.step()",
    "late zero_grad": "loss.backward(retain_graph=True)\noptimizer.step()\noptimizer.zero_grad()",
}
FEATURES = ["data", "data", "encoder(data)", "encoder(data).tanh()"]
PREDICTIONS = split_alternatives("""
    critic(data) ; critic(data) ; critic(features) ; critic(action) ; critic(action.detach())
    critic(encoder(data)) ; critic(data) * actor.bias.data.sum() ; critic(data) + actor(data)
""")
# `N` is the name of the network.
UPDATES = {
    "plain": "N_optimizer.zero_grad()\nN_loss.backward()\nN_optimizer.step()",
    "retained": "N_optimizer.zero_grad()\nN_loss.backward(retain_graph=True)\nN_optimizer.step()",
    "helper": "apply_loss(N_optimizer, N_loss)",
    "clipped": """
        N.zero_grad()
        N_loss.backward(retain_graph=True)
        nn.utils.clip_grad_norm_(N.parameters(), 0.1)
        N_optimizer.step()
    """,
}
UNUSUAL_UPDATES = {
    "accumulated": "N_loss.backward(retain_graph=True)\nN_optimizer.step()",
    "late zero_grad": "N_loss.backward(retain_graph=True)\nN_optimizer.step()\nN.zero_grad()",
    "rare zero_grad": "if step % 2:\n    N.zero_grad()\nN_loss.backward()\nN_optimizer.step()",
    "other zero_grad": "critic.zero_grad()\nN_loss.backward(retain_graph=True)\nN_optimizer.step()",
    "logged": "apply_loss(N_optimizer, N_loss)\nprint(critic[2].bias, critic[2].bias.grad)",
}
CONDITIONS = ["step % 2 == 0", "enabled", "critic[2].bias > 0"]
PARAMETERS = [*["N.parameters()"] * 3, "[*N.parameters(), *encoder.parameters()]"]


def generate_update_script(seed: int) -> Program:
    builder = ProgramBuilder(seed)
    updates = []
    for name in ("critic", "baseline", "actor"):
        templates = UPDATES if builder.sample_boolean(0.85) else UNUSUAL_UPDATES
        update = builder.choose_template("update", templates).replace("N", name)
        if builder.sample_boolean(0.5 if name == "actor" else 0.1):
            condition = builder.choose_template("update condition", CONDITIONS)
            update = f"if {condition}:\n{textwrap.indent(update, '    ')}"
        updates.append(update)
    parameters = {
        f"{name}_parameters": builder.choose_template("parameters", PARAMETERS).replace("N", name)
        for name in ("actor", "critic")
    }
    code = builder.expand_template(
        SCRIPT,
        write=builder.choose_template("update helper", HELPERS),
        features=builder.choose_template("features", FEATURES),
        prediction=builder.choose_template("prediction", PREDICTIONS),
        body=join_code(*updates),
        **parameters,
    )
    return builder.build_script(code)
