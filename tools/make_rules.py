"""Write docs/rules.md from the registered rules and rewrites, and the programs in golden/."""

import json
import re
from difflib import unified_diff
from pathlib import Path

from inplace_fix_analysis.rules import Rule
from inplace_fix_codemods.fixes import Rewrite

PAGE = Path(__file__).parents[1] / "docs" / "rules.md"
GOLDEN = Path(__file__).parents[1] / "golden"
INTRODUCTION = """\
# Rules and rewrites

A **rule** names a kind of fault, and a **rewrite** a kind of fix. Both names work in `--select`,
`--ignore`, ignore comments and `inplace-fix explain`. [safety.md](safety.md) says when a rewrite
counts as safe.

| Level | What it is | By default |
|---|---|---|
| error | a fault that the project's own code shows | reported, fixed by `--write`, exit 1 |
| warning | a risk that code outside the project decides | reported with its fix, exit 0 |
| harmless | any other write to a tensor in differentiable code | counted; rewritten by `--all` |

Each example is a program in [golden/](../golden) that the tests rewrite and run.
`python -m tools.make_rules` writes this page."""


def render_page(current_page: str) -> str:
    """Examples in `current_page` are kept, so that a new golden case does not change the page."""
    sections = [INTRODUCTION, "## Rules", _format_table({rule: rule.summary for rule in Rule})]
    for rule in Rule:
        explanation = re.sub(r"\w*\.data\b|\w+\(\)|\bout=", r"`\g<0>`", rule.explanation)
        sections += [
            f"### {rule.value}",
            explanation,
            _format_example("rule", rule.value, current_page),
        ]
    sections += ["## Rewrites", _format_table({r: r.description for r in Rewrite})]
    for rewrite in Rewrite:
        summary = f"{rewrite.description}."
        example = _format_example("rewrite", rewrite.value, current_page)
        sections += [f"### {rewrite.value}", summary[0].upper() + summary[1:], example]
    return "\n\n".join(filter(None, sections)) + "\n"


def _format_table(summaries: dict[Rule, str] | dict[Rewrite, str]) -> str:
    rows = [f"| [{name.value}](#{name.value}) | {text} |" for name, text in summaries.items()]
    return "\n".join(["| Name | In short |", "|---|---|", *rows])


def _format_example(key: str, name: str, current_page: str) -> str:
    """Prefer the shortest case without options. A rule's example shows the whole program."""
    section = current_page.partition(f"### {name}\n")[2].partition("\n### ")[0]
    examples = []
    for path in sorted(GOLDEN.glob("*/case.json")):
        case, directory = json.loads(path.read_text("utf-8")), path.parent
        if case.get(key) == name and (directory / "after.py").exists():
            link = f"[golden/{directory.name}](../golden/{directory.name})"
            options = " ".join(case.get("options", ()))
            caption = f"From {link}, with `{options}`." if options else f"From {link}."
            diff = _format_diff(directory, context=100 if key == "rule" else 4)
            rank = link not in section, bool(options), len(diff)
            examples.append((rank, f"```diff\n{diff}\n```\n\n{caption}"))
    return min(examples)[1] if examples else ""


def _format_diff(directory: Path, context: int) -> str:
    old, new = ((directory / n).read_text("utf-8").splitlines() for n in ("before.py", "after.py"))
    rows = list(unified_diff(old, new, n=context, lineterm=""))[3:]
    return "\n".join(" ..." if row.startswith("@@") else row.rstrip() for row in rows).strip("\n")


if __name__ == "__main__":
    PAGE.write_text(render_page(PAGE.read_text("utf-8") if PAGE.exists() else ""), "utf-8")
