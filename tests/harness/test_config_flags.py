"""An `inplace: true` is traced to its entry of a configuration file."""

import pytest

from inplace_fix_analysis.project.database import Project
from inplace_fix_codemods.edits import apply_edits
from inplace_fix_harness.diagnosis.config_flags import find_config_flag
from inplace_fix_harness.probe.protocol import ObservedWrite

SEQUENTIAL = """\
# é
_target_: torch.nn.Sequential
_args_:
  - {_target_: torch.nn.Dropout, inplace: true}
  - _target_: torch.nn.Tanh
  - _target_: torch.nn.Dropout
    inplace: True
"""


def find_flag(project, text, key, name="model.yaml"):
    project.write({name: text})
    write = ObservedWrite("Dropout", (), config_key=key)
    return find_config_flag(Project(str(project.root)), write, [str(project.root / name)])


@pytest.mark.parametrize("key", ["model._args_[2]", "model._args_2"])
def test_hydra_key_selects_the_entry(project, key):
    span, fix = find_flag(project, SEQUENTIAL, key)
    assert (span.line, span.column, fix.safe) == (7, 13, False)
    assert apply_edits(SEQUENTIAL, fix.edits) == SEQUENTIAL.replace("True", "False")


@pytest.mark.parametrize("text", [SEQUENTIAL, "inplace: [", "a: &a [*a]\ninplace: 1"])
def test_ambiguous_or_invalid_file_gives_no_flag(project, text):
    assert find_flag(project, text, "") is None


def test_run_reports_the_flag_of_a_file_that_the_program_read(project, run_project):
    program = """
import json, torch
options = json.load(open("layer.json"))
layer = getattr(torch.nn, options.pop("type"))(**options)
layer(torch.randn(4, requires_grad=True).exp()).sum().backward()
"""
    entry = '{"type": "ReLU",\n "inplace": true}'
    project.write({"layer.json": entry, "unused.json": entry})
    assert "--> layer.json:2:13" in run_project(program).stdout


@pytest.mark.parametrize(
    ("layers", "is_safe"),
    [
        ("nn.Tanh(), build()", True),
        ("nn.Tanh(), nn.Identity(), build()", False),
        ("nn.Tanh(), build(), build()", False),
        ("nn.Tanh(), (layer := build()), nn.Identity(), copy.deepcopy(layer)", False),
    ],
)
def test_flag_is_safe_for_one_layer_whose_input_is_private(project, run_project, layers, is_safe):
    program = f"""
import copy, json, torch
from torch import nn
def build():
    options = json.load(open("layer.json"))
    return getattr(nn, options.pop("type"))(**options)
nn.Sequential({layers})(torch.randn(4, requires_grad=True)).sum().backward()
"""
    project.write({"layer.json": '{"type": "LeakyReLU", "inplace": true}'})
    run_project(program, "--write", "--select", "inplace-flag")
    assert ("false" in (project.root / "layer.json").read_text()) is is_safe


def test_layer_that_a_released_version_pickled_leads_to_its_constructor(project, run_project):
    program = """
import os, pickle, torch
layer = torch.nn.ReLU(inplace=True)
del vars(layer)["_inplace_fix_config_key"]
vars(layer)["_inplace_fix_built"] = ((os.path.abspath("layers.py"), 2, "<module>", (8, 2, 35)),)
layer = pickle.loads(pickle.dumps(layer))
layer(torch.randn(4, requires_grad=True).exp()).sum().backward()
"""
    project.write({"layers.py": "import torch\nlayer = torch.nn.ReLU(inplace=True)\n"})
    assert "layers.py:2" in run_project(program).stdout
