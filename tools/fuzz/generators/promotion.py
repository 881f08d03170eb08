"""Composes alias-free programs, in which a rewrite can change only dtypes, strides or values."""

import textwrap
from dataclasses import replace

from tools.fuzz.generators import observers, scopes, tensors
from tools.fuzz.generators.builder import BACKWARD, ProgramBuilder, join_code
from tools.fuzz.generators.writes import generate_write
from tools.fuzz.program import Program


def generate_promotion_script(seed: int) -> Program:
    builder = ProgramBuilder(seed)
    builder.features.append("alias:absent")
    source = tensors.generate_source(builder, category_weights=(50, 20, 10, 20))
    argument = None
    if builder.sample_boolean(0.35):  # hides the dtype from static analysis
        builder.features.append("entry point:computed name")
        argument, source = source.expression, replace(source, expression="source.clone()")
    creation = tensors.generate_creation(builder, source, "x", is_saved=builder.sample_boolean(0.5))
    write = join_code(*generate_write(builder, "x", source.category))
    if source.category == "float" and builder.sample_boolean(0.6):
        template = builder.choose_template("mode", scopes.DTYPE_MODES)
        write = builder.expand_template(template, body=write)
    metadata_read = builder.choose_template("metadata", observers.METADATA_READS)
    body = join_code(
        "loss = w.sum()",
        creation,
        write,
        "print(x)",
        builder.expand_template(metadata_read, x="x"),
        "loss = loss + (x * 0.5).sum()",
    )
    if argument:
        template = textwrap.dedent(scopes.ENTRY_POINTS["computed name"]).strip()
        body = builder.expand_template(template, body=body, argument=argument)
    return builder.build_script(join_code(body, BACKWARD))
