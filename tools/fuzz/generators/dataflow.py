"""Random graphs of operations, views and writes, with branches, loops and helper calls."""

import itertools
import random

from tools.fuzz.program import Program

HEADER = """\
import torch
import torch.nn.functional as F
from torch import nn


def scale_(t, k):
    t *= k


def shifted(t):
    t += 1
    return t


def gated(t, u):
    return torch.sigmoid(t) * u


class Box:
    def __init__(self, item):
        self.item = item


torch.manual_seed(0)
w = torch.randn(4, 4, requires_grad=True)
fc = nn.Linear(4, 4)
"""
FACTORIES = """
def make(inplace):
    return nn.ReLU(inplace=inplace)


def kind():
    return nn.LeakyReLU
"""
SHARED_ARGUMENTS = "keep, order, pick, first"
FLAGS = ("first", "second")  # left undefined, so the analysis must allow for both values
CONFIGURATIONS = tuple(
    dict(zip(FLAGS, values, strict=True)) for values in itertools.product([False, True], repeat=2)
)
PRINT_LOSS = "print(loss)\n"

UNARY = """
    {a}.sigmoid() | torch.tanh({a}) | F.relu({a}) | {a}.clamp(-2, 2).exp() | {a}.sin() | {a}.abs()
    {a} ** 2 | F.gelu({a}) | F.leaky_relu({a}) | {a}.softmax(-1) | F.log_softmax({a}, 0) | -{a}
    {a} * 0.5 | {a} + 1 | 1 - {a} | {a}.clone() | {a}.flip(0) | {a}.cumsum(1) | {a}.tril() | fc({a})
    F.layer_norm({a}, (4,)) | F.normalize({a}) | {a} - {a}.mean() | {a} / ({a}.norm() + 1)
    {a} - {a}.max() | {a} - {a}.max(1, keepdim=True).values | {a}[order] | {a}.gather(1, pick)
    torch.zeros_like({a}) | F.dropout({a}, 0.5) | {a}.masked_fill(keep, 0.0) | shifted({a} * 2)
"""
BINARY = """
    {a} + {b} | {a} - {b} | {a} * {b} | {a} @ {b} * 0.3 | torch.maximum({a}, {b}) | gated({a}, {b})
    torch.where(keep, {a}, {b}) | torch.cat([{a}, {b}])[2:6] | torch.stack([{a}, {b}]).sum(0)
    {a} / ({b}.abs() + 1) | torch.einsum("ij,jk->ik", {a}, {b}) * 0.3 | F.linear({a}, {b}) * 0.3
"""
VIEWS = """
    {a} | {a}[:] | {a}.t() | {a}.detach() | {a}.float() | {a}[None][0] | {a}.cpu() | {a}.T.T
    {a}.contiguous() | Box({a}).item | [{a}, {b}][0] | {{"k": {a}}}["k"] | {a}.reshape(4, 4)
    {a} if first else {b} | {a}.unsqueeze(0).squeeze(0) | (lambda t: t)({a})
"""
WRITES = """
    {a} += 1 | {a} *= 0.5 | {a} += {b} * 2 | {a} *= {b}.tanh() | {a} -= {a}.mean() | {a}.add_(1)
    {a} /= {a}.norm() + 1 | {a}.mul_(2).sub_(1) | {a}.clamp_(-1, 1) | {a}.relu_() | {a}.zero_()
    {a}.sigmoid_() | {a}[0] = 0 | {a}[:, 1] = {b}[:, 0] * 2 | {a}[:, 0] *= {b}[:, 1]
    scale_({a}, 2) | keep[0] = True
    {a}[{a} > 0.5] = 0.5 | {a}[keep] = 0 | {a}.masked_fill_(keep, 0.0) | {a}[1:3] += 1
    {a}[:, 2] = {a}[:, 1].sin() | {a} = F.relu({a}, inplace=True) | {a} = shifted({a})
    {a} = nn.LeakyReLU(0.1, inplace=True)({a}) | {a} = nn.Dropout(0.5, True)({a}) | {a}[2].mul_(3)
    {a}.chunk(2)[0].add_(1) | {a}.copy_({b} * 2) | {a}.data.mul_(2) | order[0] = 1
"""


def _split_templates(text: str) -> list[str]:
    return [part.strip() for line in text.strip().splitlines() for part in line.split(" | ")]


class ScriptGenerator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.names = ["a", "b"]

    def fill_template(self, text: str) -> str:
        recent = self.names[-3:] + self.names
        template = self.random.choice(_split_templates(text))
        return template.format(a=self.random.choice(recent), b=self.random.choice(recent))

    def generate_statement(self, depth: int) -> list[str]:
        roll = self.random.random()
        if roll < 0.24:
            return [self.fill_template(WRITES)]
        if roll < 0.86 or depth == 2:
            value = self.fill_template(self.random.choice([UNARY, UNARY, BINARY, VIEWS]))
            if depth or self.random.random() < 0.3:
                return [f"{self.random.choice(self.names)} = {value}"]
            self.names.append(f"t{len(self.names)}")
            return [f"{self.names[-1]} = {value}"]
        flag = self.random.choice(FLAGS)
        header = self.random.choice(
            [f"if {flag}:", f"if not {flag}:", "for _ in range(2):", "for _ in range(6):"]
        )
        if roll > 0.98:
            return ["with torch.no_grad():", f"    {self.fill_template(WRITES)}"]
        lines = [header, *self.generate_block(depth + 1)]
        if header.startswith("if") and self.random.random() < 0.4:
            lines += ["else:", *self.generate_block(depth + 1)]
        return lines

    def generate_block(self, depth: int) -> list[str]:
        count = self.random.randint(1, 3)
        return [f"    {line}" for _ in range(count) for line in self.generate_statement(depth)]


class LibraryGenerator(ScriptGenerator):
    """Moves some of the operations into functions and submodules, one or two calls deep."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.definitions: list[list[str]] = []
        self.layers: list[str] = []

    def fill_template(self, text: str) -> str:
        if text is WRITES and self.random.random() < 0.1:
            flag = self.random.choice(
                ["make(True)", "kind()(inplace=True)", "nn.ELU(inplace=True)"]
            )
            return super().fill_template(f"{{a}} = {self.add_layer(flag)}({{a}})")
        if self.random.random() < 0.4:
            return super().fill_template(text)
        code = self.random.choice(_split_templates(text)).format(a="a", b="b")
        for _ in range(self.random.randint(1, 2)):
            body = [code, "return a"] if text is WRITES else [f"return {code}"]
            callee = self.define_function(body)
            code = ("a = " if text is WRITES else "") + f"{callee}(a, b, {SHARED_ARGUMENTS})"
        if self.random.random() < 0.5:
            name = f"Part{len(self.definitions)}"
            method = [
                f"def forward(self, a, b, {SHARED_ARGUMENTS}):",
                f"    return {callee}(a, b, {SHARED_ARGUMENTS})",
            ]
            self.definitions.append([f"class {name}(nn.Module):", *_indent_lines(method)])
            callee = self.add_layer(f"{name}()")
        target = "{a} = " if text is WRITES else ""
        return super().fill_template(f"{target}{callee}({{a}}, {{b}}, {SHARED_ARGUMENTS})")

    def define_function(self, body: list[str]) -> str:
        name = f"_step{len(self.definitions)}"
        self.definitions.append([f"def {name}(a, b, {SHARED_ARGUMENTS}):", *_indent_lines(body)])
        return name

    def add_layer(self, constructor: str) -> str:
        self.layers.append(f"self.part{len(self.layers)} = {constructor}")
        return self.layers[-1].partition(" ")[0]


def _indent_lines(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _generate_body(generator: ScriptGenerator) -> list[str]:
    lines = [
        "keep, order, pick = torch.rand(4, 4) > 0.5, torch.randperm(4), torch.randint(4, (4, 4))",
        "a, b = w * 1, torch.randn(4, 4)",
    ]
    for _ in range(generator.random.randint(3, 9)):
        lines += generator.generate_statement(0)
    used = generator.random.sample(generator.names, generator.random.randint(1, 2))
    terms = " + ".join(f"({name} * torch.arange(16.0).view(4, 4)).sum()" for name in used)
    return [*lines, f"loss = w.sum() + {terms}"]


def generate_script(seed: int) -> Program:
    source = HEADER + "\n".join([*_generate_body(ScriptGenerator(seed)), "loss.backward()\n"])
    return Program(
        (source,), ("dataflow:script",), driver=PRINT_LOSS, configurations=CONFIGURATIONS
    )


def generate_library(seed: int) -> Program:
    """A module that nothing calls, and the training step that the analysis does not see."""
    generator = LibraryGenerator(seed)
    forward = [
        "def forward(self, first, second):",
        *_indent_lines([*_generate_body(generator), "return loss"]),
    ]
    build = ["def __init__(self):", *_indent_lines(["super().__init__()", *generator.layers])]
    net = ["class Net(nn.Module):", *_indent_lines([*build, *forward])]
    lines = [line for definition in (*generator.definitions, net) for line in definition]
    text = HEADER + FACTORIES + "\n".join(lines) + "\n"
    driver = "loss = Net()(first, second)\nloss.backward()\n" + PRINT_LOSS
    return Program((text,), ("dataflow:library",), driver=driver, configurations=CONFIGURATIONS)
