"""Warns of the writes that fail once a library adds backward hooks to the project's layers."""

import ast
from collections.abc import Collection
from typing import NamedTuple

from inplace_fix_analysis.driver.project_result import Analysis
from inplace_fix_analysis.driver.task_types import EntryResult
from inplace_fix_analysis.findings import Finding, RelatedLocation, Role, Severity, merge_findings
from inplace_fix_analysis.project.database import Project
from inplace_fix_analysis.project.file_index import get_code_facts
from inplace_fix_analysis.project.references import iterate_importing_modules
from inplace_fix_analysis.rules import Rule
from inplace_fix_analysis.source import Span
from inplace_fix_analysis.write_facts import WriteFacts, WriteKind


class HookLibrary(NamedTuple):
    package: str
    hooking_names: frozenset[str]  # the parts of its API that add the hooks
    hooks_activations: bool  # otherwise only the layers that have parameters


_LIBRARIES = (
    HookLibrary("shap", frozenset({"DeepExplainer"}), hooks_activations=True),
    HookLibrary(
        "captum",
        frozenset({"DeepLift", "DeepLiftShap", "LayerDeepLift", "NeuronDeepLift", "LRP"})
        | {"GuidedBackprop", "GuidedGradCam", "Deconvolution"},
        hooks_activations=True,
    ),
    HookLibrary(
        "pytorch_grad_cam",
        frozenset({"GradCAM", "GradCAMPlusPlus", "XGradCAM", "HiResCAM", "LayerCAM", "FullGrad"})
        | {"GuidedBackpropReLUModel"},
        hooks_activations=False,
    ),
    HookLibrary("opacus", frozenset({"PrivacyEngine", "GradSampleModule"}), False),
    HookLibrary("backpack", frozenset({"extend"}), False),
)


def add_hook_warnings(
    analysis: Analysis, results: Collection[EntryResult], project: Project
) -> None:
    """No pass shows which layers the library hooks, so each finding is a warning."""
    reported = {span for finding in analysis.findings for span in finding.writes}
    writes = [
        facts
        for span, facts in analysis.writes.items()
        if facts.has_grad_node and not facts.is_intentional and span not in reported
    ]
    for library in _LIBRARIES:
        exposed = [facts for facts in writes if _writes_to_hooked_tensor(facts, library)]
        if not exposed or not (use := _find_use(project, library)):
            continue
        for facts in exposed:
            finding = _create_warning(facts, library, use)
            analysis.findings.append(finding)
            entries = analysis.entries_by_location.setdefault((finding.path, finding.line), set())
            entries.update(result.entry for result in results if facts.span in result.writes)
        writes = [facts for facts in writes if facts not in exposed]
        analysis.findings = merge_findings(analysis.findings)


def _writes_to_hooked_tensor(facts: WriteFacts, library: HookLibrary) -> bool:
    is_activation = facts.kind is WriteKind.INPLACE_ARGUMENT
    if is_activation and (facts.is_layer_output or library.hooks_activations):
        return True
    return facts.is_created_by_layer


def _find_use(project: Project, library: HookLibrary) -> Span | None:
    """The import of `library` in a file that uses its hooking API."""
    for module in iterate_importing_modules(project, library.package):
        if any(map(module.facts.uses, library.hooking_names)):
            for node in ast.walk(module.source.tree):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    if library.package in get_code_facts(node).imported:
                        return Span.from_node(module.path, node)
    return None


def _create_warning(facts: WriteFacts, library: HookLibrary, use: Span) -> Finding:
    related = (
        RelatedLocation(Role.WRITE, facts.span, "written here"),
        RelatedLocation(Role.ORIGIN, use, f"{library.package} adds hooks to a model's layers"),
    )
    return Finding(
        Rule.WRITE_TO_PROTECTED_VIEW,
        Severity.WARNING,
        f"this writes to a layer's input or output, which {library.package} may hook",
        facts.span,
        facts.span.line if facts.kind is WriteKind.INPLACE_ARGUMENT else facts.statement.line,
        related,
        (facts.span,),
    )
