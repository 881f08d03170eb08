"""Composes programs that create a tensor, alias it, write to it, and observe the aliases."""

import re

from tools.fuzz.generators import observers, references, scopes, tensors
from tools.fuzz.generators.builder import (
    BACKWARD,
    CELL_SEPARATOR,
    ProgramBuilder,
    join_code,
    split_statements,
)
from tools.fuzz.generators.opinfo_templates import load_views
from tools.fuzz.generators.writes import choose_operand, generate_write
from tools.fuzz.program import Program

# Marks the container in an access expression until the enclosing container is known.
_CONTAINER_MARKER = "<holder>"


def generate_aliasing_script(seed: int) -> Program:
    builder = ProgramBuilder(seed)
    source = tensors.generate_source(builder)
    if builder.sample_boolean(0.35):
        body = AliasingGenerator(builder, "global").generate_body(source)
        if builder.sample_boolean(0.1):
            builder.features.append("entry point:class body")
            body = builder.expand_template("class Job:\n    $body\nloss = Job.loss", body=body)
        return builder.build_script(join_code(body, BACKWARD))

    argument, has_external_caller = "None", builder.sample_boolean(0.2)
    # A safe fix may assume that a caller outside the project passes float32.
    if not has_external_caller and builder.sample_boolean(0.3):
        argument = source.expression
        expression = builder.choose_template("argument", ["source", "source.clone()"])
        source = tensors.TensorSource(expression, source.category, source.requires_grad)
    body = AliasingGenerator(builder, "nonlocal").generate_body(source)
    template = builder.choose_template("entry point", scopes.ENTRY_POINTS)
    code = builder.expand_template(template, body=body, argument=argument)
    definition, _, call = code.rpartition("\n")
    if has_external_caller:
        builder.features.append("caller:external")
        return builder.build_script(definition, driver=join_code(call, BACKWARD))
    return builder.build_script(join_code(definition, call, BACKWARD))


def generate_aliasing_notebook(seed: int) -> Program:
    builder = ProgramBuilder(seed)
    builder.features.append("file:notebook")
    generator = AliasingGenerator(builder, "global", is_notebook=True)
    body = generator.generate_body(tensors.generate_source(builder))
    # A cell displays its last expression, so a boundary after a write also observes it.
    statements = [
        join_code(statement, CELL_SEPARATOR if builder.sample_boolean(0.15) else "")
        for statement in split_statements(join_code(body, BACKWARD))
    ]
    return builder.build_notebook(join_code(*statements))


class AliasingGenerator:
    def __init__(
        self, builder: ProgramBuilder, declaration: str, *, is_notebook: bool = False
    ) -> None:
        self._builder = builder
        self._declaration = declaration  # the keyword with which a nested scope rebinds a variable
        self._is_notebook = is_notebook

    def generate_body(self, source: tensors.TensorSource) -> str:
        """Statements that define `loss`."""
        builder = self._builder
        if source.category == "float" and builder.sample_boolean(0.04):
            code = self._generate_accumulation(source)
        else:
            code = self._generate_aliased_write(source)
        if not self._is_notebook:
            while builder.sample_boolean(0.2):
                code = self._wrap_random_range(code, "block", scopes.BLOCKS)
            if builder.sample_boolean(0.08):
                code = self._wrap_random_range(code, "mode", scopes.TORCH_MODES)
        return join_code("loss = w.sum()", code)

    def _generate_accumulation(self, source: tensors.TensorSource) -> str:
        builder = self._builder
        template = builder.choose_template("accumulator", tensors.ACCUMULATORS)
        operator = builder.choose_template("operator", ["+=", "-="])
        return join_code(
            builder.expand_template(template, x="x", value=source.expression),
            "for _ in range(2):",
            f"    x {operator} {choose_operand(builder, 'tensor', 'float')}",
            "    loss = loss + (x * w).sum()" if builder.sample_boolean(0.5) else "",
            self._generate_read("x"),
        )

    def _generate_aliased_write(self, source: tensors.TensorSource) -> str:
        builder = self._builder
        is_saved = builder.sample_boolean(0.5)
        code = tensors.generate_creation(builder, source, "x", is_saved=is_saved)
        is_read_after = builder.sample_boolean(0.75)
        # Backward must reach the operation that saved the tensor, from before or after the write.
        is_used_after = is_saved and is_read_after and builder.sample_boolean(0.6)
        if is_saved and not is_used_after:
            code = join_code(code, "loss = loss + (x * 0.5).sum()")
        target = "x"
        if builder.sample_boolean(0.2):
            builder.features.append("target:alias")
            setup, target = self._generate_chain("x", same_shape=True)
            is_assignable = re.search(r"(\]|\.\w+)$", target) and "next(" not in target
            if not (is_assignable and builder.sample_boolean(0.5)):
                setup, target = join_code(setup, f"target = {target}"), "target"
            code = join_code(code, setup)

        # A nested scope reads the target itself, so it suits a target that nothing else reads.
        scope_probability = 0.1 if is_read_after else 0.5
        write = self._generate_scoped_write(target, source.category, scope_probability)
        liveness = builder.rng.choices(["live", "dead", "unread", "absent"], [55, 13, 7, 25])[0]
        builder.features.append(f"alias:{liveness}")
        match liveness:
            case "live":
                write = self._generate_observation(write)
            case "dead":
                write = join_code(self._generate_observation("pass"), write)
            case "unread":
                write = join_code(self._generate_chain("x")[0], write)
        code = join_code(code, write)
        if is_read_after:
            code = join_code(code, self._generate_read(target))
        if is_read_after and builder.sample_boolean(0.2):
            template = builder.choose_template("metadata", observers.METADATA_READS)
            code = join_code(code, builder.expand_template(template, x=target))
        if is_used_after:
            code = join_code(code, f"loss = loss + ({target} * 0.5).sum()")
        return code

    def _generate_scoped_write(self, target: str, category: str, scope_probability: float) -> str:
        builder = self._builder
        if builder.sample_boolean(0.12):
            setup, write = generate_write(builder, "t", category, allow_locals=False)
            template = builder.choose_template("callee", scopes.CALLEES)
            write = builder.expand_template(template, x=target, write=write)
        else:
            setup, write = generate_write(builder, target, category)
            if target.isidentifier() and builder.sample_boolean(scope_probability):
                template = builder.choose_template("scope", scopes.NESTED_SCOPES)
                write = builder.expand_template(
                    template, x=target, body=write, declaration=self._declaration
                )
        if builder.sample_boolean(0.15):
            write = self._wrap_code(write, "mode", scopes.TORCH_MODES)
        if builder.sample_boolean(0.1):
            write = self._wrap_code(write, "block", scopes.BLOCKS)
        return join_code(setup, write)

    def _generate_observation(self, write: str) -> str:
        """Alias `x`, run `write`, and then read the alias."""
        builder = self._builder
        if self._is_notebook and builder.sample_boolean(0.7):
            setup, alias = self._generate_chain("x") if builder.sample_boolean(0.4) else ("", "x")
            template = builder.choose_template("notebook", observers.NOTEBOOK_OBSERVERS)
            observation = builder.expand_template(template, x="alias", body=write)
            return join_code(setup, f"alias = {alias}", observation)
        if builder.sample_boolean(0.35):
            setup, alias = self._generate_chain("x") if builder.sample_boolean(0.3) else ("", "x")
            template = builder.choose_template("observer", observers.OBSERVERS)
            if template.count("$x") > 1 and not alias.isidentifier():
                # A temporary's address can be reused, which would make `id` nondeterministic.
                setup, alias = join_code(setup, f"alias = {alias}"), "alias"
            return join_code(setup, builder.expand_template(template, x=alias, body=write))
        setup, alias = self._generate_chain("x")
        return join_code(setup, write, self._generate_read(alias))

    def _generate_read(self, expression: str) -> str:
        builder = self._builder
        templates = observers.INDIRECT_READS if builder.sample_boolean(0.2) else observers.READS
        return builder.expand_template(builder.choose_template("read", templates), x=expression)

    def _generate_chain(self, expression: str, *, same_shape: bool = False) -> tuple[str, str]:
        """Statements that alias the tensor `expression`, and an expression for the last alias."""
        builder = self._builder
        statements: list[str] = []
        accesses: list[str] = []  # from the container `expression` to the tensor; innermost first
        for _ in range(builder.rng.choices([1, 2, 3, 4], [55, 28, 12, 5])[0]):
            kind, template = self._choose_link(same_shape=same_shape)
            if kind != "holder" or builder.sample_boolean(0.5):
                expression, accesses = _apply_accesses(expression, accesses), []
            if "$name" in template and not expression.isidentifier():
                name = builder.create_name("alias")
                statements.append(f"{name} = {expression}")
                expression = name
            container = builder.create_name("holder")
            code = builder.expand_template(
                template, x=expression, name=expression, holder=_CONTAINER_MARKER
            )
            setup, _, access = code.rpartition("\n")
            statements.append(setup.replace(_CONTAINER_MARKER, container))
            expression = container if _CONTAINER_MARKER in access else access
            if _CONTAINER_MARKER in access:
                accesses.append(access)
        return join_code(*statements), _apply_accesses(expression, accesses)

    def _choose_link(self, *, same_shape: bool) -> tuple[str, str]:
        kind, templates = self._builder.rng.choices(
            [
                ("holder", references.OBJECT_REFERENCES),
                ("torch holder", references.TENSOR_REFERENCES),
                ("identity", references.IDENTITY_EXPRESSIONS),
                ("view", references.VIEWS),
                ("OpInfo view", load_views(same_shape=same_shape)),
            ],
            weights=[48, 16, 12, 10, 14],
        )[0]
        template = self._builder.choose_template(kind, templates)
        return kind, f"$holder = {template}\n$holder" if isinstance(templates, list) else template

    def _wrap_code(self, code: str, kind: str, templates: dict[str, str]) -> str:
        template = self._builder.choose_template(kind, templates)
        return self._builder.expand_template(template, body=code)

    def _wrap_random_range(self, code: str, kind: str, templates: dict[str, str]) -> str:
        statements = split_statements(code)
        start, end = sorted(self._builder.rng.sample(range(len(statements) + 1), 2))
        wrapped = self._wrap_code(join_code(*statements[start:end]), kind, templates)
        return join_code(*statements[:start], wrapped, *statements[end:])


def _apply_accesses(expression: str, accesses: list[str]) -> str:
    for access in reversed(accesses):
        expression = access.replace(_CONTAINER_MARKER, expression)
    return expression
