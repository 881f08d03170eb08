"""A library's fault is found however its modules, factories and callbacks are composed."""

import pytest

PROGRAMS = {
    "a subclass that only overrides a class attribute": """
        class Stage(nn.Module):
            activation = nn.Identity

            def __init__(self):
                super().__init__()
                self.fc, self.act = nn.Linear(2, 2), self.activation()

            def forward(self, x):
                y = self.act(self.fc(x))
                y += x  # fault
                return y

        class GatedStage(Stage):
            activation = nn.Sigmoid
    """,
    "a factory that is named like inference code": """
        def generate_layers(depth):
            for _ in range(depth):
                yield nn.Linear(2, 2)
                yield nn.ReLU()
                yield nn.Dropout(0.1, inplace=True)  # fault

        class Encoder(nn.Sequential):
            def __init__(self, depth=2):
                super().__init__(*generate_layers(depth))
    """,
    "a class method that constructs its class": """
        class Masker(nn.Module):
            def __init__(self, net):
                super().__init__()
                self.net = net

            @classmethod
            def from_width(cls, width=2):
                return cls(nn.Sequential(nn.Linear(width, width), nn.Softmax(-1)))

            def forward(self, x):
                mask = self.net(x)
                mask[:, 0] = 0  # fault
                return mask * x
    """,
    "a lambda that a layer calls": """
        class Lambda(nn.Module):
            def __init__(self, function):
                super().__init__()
                self.function = function

            def forward(self, x):
                return self.function(x)

        def build_decoder():
            scale = Lambda(lambda t: t.mul_(255))  # fault
            return nn.Sequential(nn.Linear(2, 2), nn.Sigmoid(), scale)
    """,
    "a decorator that writes to the result": """
        def rescale(function):
            def call_scaled(self, x):
                y = function(self, x)
                y /= 2  # fault
                return y
            return call_scaled

        class Score(nn.Module):
            @rescale
            def forward(self, x):
                return x.tanh()
    """,
    "a function that writes to the result of its argument": """
        def add_residual(function, x):
            y = function(x)
            y += x  # fault
            return y

        class Block(nn.Module):
            def forward(self, x):
                return add_residual(torch.sigmoid, x)
    """,
    "an object that wraps a tensor": """
        class Boxes:
            def __init__(self, tensor):
                self.tensor = tensor

            def scale(self, width):
                self.tensor[:, 0::2] *= width  # fault

        class Head(nn.Module):
            def forward(self, x):
                boxes = Boxes(x.sigmoid())
                boxes.scale(640)
                return boxes.tensor
    """,
    "stages that share a dict": """
        class Backbone(nn.Linear):
            def forward(self, batch):
                batch["features"] = F.relu(super().forward(batch["points"]))
                return batch

        class Position(nn.Module):
            def forward(self, batch):
                batch["features"] += batch["points"]  # fault
                return batch

        class Detector(nn.Module):
            def __init__(self):
                super().__init__()
                self.stages = nn.ModuleList([Backbone(2, 2), Position()])

            def forward(self, batch):
                for stage in self.stages:
                    batch = stage(batch)
                return batch["features"]
    """,
    "a flag in the call of a submodule": """
        class Dropout(nn.Module):
            def forward(self, x, inplace=False):
                return F.dropout(x, 0.1, self.training, inplace=inplace)  # fault

        class Layer(nn.Module):
            def __init__(self):
                super().__init__()
                self.dropout = Dropout()

            def forward(self, x):
                return self.dropout(x.relu(), inplace=True)
    """,
    "an inherited training step": """
        class Trainer:
            def optimize(self, x):
                self.compute_losses(x)
                self.critic_loss.backward()
                self.optimizer.step()  # fault
                self.generator_loss.backward()

        class Gan(Trainer):
            def __init__(self):
                self.generator, self.critic = nn.Linear(2, 2), nn.Linear(2, 2)
                self.optimizer = torch.optim.Adam(self.critic.parameters())

            def compute_losses(self, x):
                fake = self.generator(x)
                self.critic_loss = self.critic(fake.detach()).mean()
                self.generator_loss = -self.critic(fake).mean()
    """,
    "an in-place operator as a value": """
        import operator
        from functools import reduce

        def add_branches(x):
            return reduce(operator.iadd, [x.tanh(), x.sigmoid()])  # fault
    """,
    "a registry that builds a class from its name": """
        REGISTRY = {}

        def register(cls):
            REGISTRY[cls.__name__] = cls
            return cls

        @register
        class Head(nn.Module):
            def forward(self, x):
                x *= 2  # fault
                return x

        class Detector(nn.Module):
            def __init__(self, head="Head"):
                super().__init__()
                self.head = REGISTRY[head]()

            def forward(self, x):
                return self.head(x.tanh())
    """,
    "a method of an argument": """
        class Processor:
            def __call__(self, attention, x):
                scores = attention.get_scores(x)
                scores[:, 0] *= 2  # fault
                return scores @ x

        class Attention(nn.Module):
            def __init__(self):
                super().__init__()
                self.processor = Processor()

            def get_scores(self, x):
                return (x @ x.t()).softmax(-1)

            def forward(self, x):
                return self.processor(self, x)
    """,
    "keywords that a base class passes on": """
        class MessagePassing(nn.Module):
            def propagate(self, **kwargs):
                return self.aggregate(self.message(**kwargs))

            def message(self, x):
                return x

            def aggregate(self, inputs):
                inputs /= 2  # fault
                return inputs.sum(0)

        class Convolution(MessagePassing):
            def message(self, x):
                return x.relu()

            def forward(self, x):
                return self.propagate(x=x)
    """,
    "a builder that is looked up by name": """
        class Shift(nn.Module):
            def forward(self, x):
                x[:, :2] += 1  # fault
                return x

        class Detector(nn.Module):
            def __init__(self):
                super().__init__()
                names = ["gate", "shift"]
                self.body = nn.Sequential(*[getattr(self, "build_" + n)() for n in names])

            def build_gate(self):
                return nn.Sigmoid()

            def build_shift(self):
                return Shift()

            def forward(self, x):
                return self.body(x)
    """,
    "a layer that is added to a ModuleDict": """
        class Chain(nn.ModuleDict):
            def __init__(self):
                super().__init__()
                self.add_module("activation", nn.Tanh())
                self.add_module("dropout", nn.Dropout(0.1, inplace=True))  # fault

            def forward(self, x):
                for layer in self.values():
                    x = layer(x)
                return x
    """,
    "an object that a submodule returns": """
        class Nested:
            def __init__(self, tensor):
                self.tensor = tensor

            def unwrap(self):
                return self.tensor

        class Backbone(nn.Module):
            def forward(self, x):
                return Nested(x.relu())

        class Detector(nn.Module):
            def __init__(self):
                super().__init__()
                self.backbone = Backbone()

            def forward(self, x):
                features = self.backbone(x).unwrap()
                features[x > 0] = 0  # fault
                return features
    """,
    "an overloaded operator": """
        class Sparse:
            def __init__(self, features):
                self.features = features

            def __iadd__(self, other):
                self.features += other.features  # fault
                return self

        def add_residual(x):
            out = Sparse(x.relu())
            out += Sparse(x)
            return out.features
    """,
    "a recursion over nested dicts": """
        def map_tree(function, tree):
            if isinstance(tree, dict):
                return {key: map_tree(function, value) for key, value in tree.items()}
            return function(tree)

        def scale_angles(x):
            tree = map_tree(lambda t: t.mul_(3), {"frame": {"angles": x.tanh()}})  # fault
            return tree["frame"]["angles"]
    """,
    "a class that only combines a mixin and a base": """
        class Base(nn.Module):
            def forward(self, x):
                return x.sigmoid()

        class MaskMixin:
            def forward(self, x):
                return super().forward(x).masked_fill_(x < 0, 0)  # fault

        class Model(MaskMixin, Base):
            pass
    """,
}
ABSTRACT = """
from abc import ABC, abstractmethod

class Base(nn.Module, ABC):
    @abstractmethod
    def decode(self, x):
        return x.sigmoid()

    def forward(self, x):
        y = self.decode(x)
        y -= 0.5  {mark}
        return y

class Decoder(Base):
    def decode(self, x):
        return super().decode(x){suffix}
"""
PROGRAMS["an abstract body whose result is replaced"] = ABSTRACT.format(mark="", suffix=" * 2")
PROGRAMS["an abstract body whose result is used"] = ABSTRACT.format(mark="# fault", suffix="")
PROGRAMS["an abstract body outside an ABC"] = ABSTRACT.replace(", ABC)", ")").format(
    mark="# fault", suffix=" * 2"
)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_marked_lines_are_reported(sandbox, name):
    sandbox.write({"model.py": PROGRAMS[name]})
    assert sandbox.get_findings() == sandbox.get_expected_findings()


def test_a_target_that_only_some_callers_prove_a_tensor_has_an_unsafe_fix(sandbox):
    source = """
        class Residual(nn.Module):
            def __init__(self, body):
                super().__init__()
                self.body = body

            def forward(self, x):
                y = self.body(x)
                y += x
                return y

        def build_block():
            return Residual(nn.Sequential(nn.Linear(2, 2), nn.ReLU()))
    """
    sandbox.write({"model.py": source})
    (proposal,) = sandbox.check().plan.proposals
    assert [(fix.rewrite.value, fix.safe) for fix in proposal.fixes] == [("plain-operator", False)]
