"""Random program generators."""

import random

from tools.fuzz.generators.aliasing import generate_aliasing_notebook, generate_aliasing_script
from tools.fuzz.generators.blocks import generate_block_script
from tools.fuzz.generators.dataflow import generate_library, generate_script
from tools.fuzz.generators.lists import generate_list_script
from tools.fuzz.generators.models import generate_model_script
from tools.fuzz.generators.promotion import generate_promotion_script
from tools.fuzz.generators.updates import generate_update_script
from tools.fuzz.program import Program

_GENERATOR_WEIGHTS = {
    generate_aliasing_script: 62,
    generate_promotion_script: 16,
    generate_aliasing_notebook: 7,
    generate_model_script: 10,
    generate_block_script: 10,
    generate_list_script: 6,
    generate_update_script: 4,
    generate_script: 3,
    generate_library: 2,
}


def generate_program(rng: random.Random) -> Program:
    [generate] = rng.choices(list(_GENERATOR_WEIGHTS), list(_GENERATOR_WEIGHTS.values()))
    return generate(rng.getrandbits(64))
