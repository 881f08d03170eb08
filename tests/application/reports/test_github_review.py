"""Suggestions produce the bytes of `--write`, lie within the diff, and contain whole fixes."""

import json
import random
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from inplace_fix import Severity

from ..samples import make_edit, make_fix, make_proposal, make_replacement, make_result, write_file

LINES = "".join(f"x{n:02} += 1\n" for n in range(1, 61))


def render_review(*proposals, **fields):
    return json.loads(make_result(*proposals, **fields).report("github-review"))


def get_suggestion(comment):
    fences = MarkdownIt().parse(comment["body"])
    return next((token.content for token in fences if token.info == "suggestion"), None)


def accept_all(comments, text):
    lines = text.splitlines(keepends=True)
    for comment in sorted(comments, key=lambda comment: -comment["line"]):
        first = comment.get("start_line", comment["line"])
        assert "start_line" not in comment or first < comment["line"]
        lines[first - 1 : comment["line"]] = [get_suggestion(comment)]
    return "".join(lines)


def make_line_proposal(number):
    return make_replacement("a.py", f"x{number:02} += 1", f"x{number:02} = x{number:02} + 1")


@pytest.mark.parametrize("seed", range(20))
def test_accepting_every_suggestion_equals_write(seed):
    rng, path = random.Random(seed), write_file("a.py", LINES)
    numbers, proposals = rng.sample(range(1, 61), 16), []
    shared = make_edit("a.py", "", "import torch\n")
    for number, other in zip(numbers[::2], numbers[1::2], strict=True):
        line, inside = f"x{number:02} += 1\n", make_edit("a.py", f"x{number:02}", "``` y")
        edits = rng.choice(
            [
                [inside],
                [inside, shared],
                [inside._replace(end=inside.start, text="x = x.clone()\n")],
                [make_edit("a.py", line, "")],
                [make_edit("a.py", line, ""), make_edit("a.py", f"x{other:02}", f"{line}z")],
            ]
        )
        proposals.append(make_proposal("a.py", line.strip(), make_fix(*edits)))
    accepted = accept_all(render_review(*proposals)["comments"], LINES)
    make_result(*proposals).write()
    assert accepted == path.read_text()


def test_comments_stay_within_hunks_and_the_rest_goes_in_the_body(commit):
    write_file("a.py", LINES)
    base = commit()
    write_file(
        "a.py", LINES.replace("x10 += 1", "x10 += 1  # new").replace("x30 += 1", "x30 += 1  # new")
    )
    head = commit()
    across_hunks = make_proposal(
        "a.py", "x30", make_fix(make_edit("a.py", "x11", "a"), make_edit("a.py", "x30", "b"))
    )
    review = render_review(
        make_line_proposal(13), make_line_proposal(14), across_hunks, base_commit=base
    )
    assert (review["event"], review["commit_id"]) == ("COMMENT", head)
    assert [(comment["line"], get_suggestion(comment)) for comment in review["comments"]] == [
        (13, "x13 = x13 + 1\n"),
        (30, None),
    ]
    assert "+x14 = x14 + 1" in review["body"]


def test_renamed_file_has_only_its_changed_hunks(commit):
    write_file("old.py", LINES)
    base = commit()
    Path("old.py").unlink()
    write_file("a.py", LINES + "# new\n")
    commit()
    assert [
        c["line"]
        for c in render_review(make_line_proposal(5), make_line_proposal(60), base_commit=base)[
            "comments"
        ]
    ] == [60]


def test_fix_in_two_files_has_no_suggestion():
    both = make_fix(*(make_edit(write_file(name, LINES), "x01", "y") for name in ("a.py", "b.py")))
    [comment] = render_review(make_proposal("a.py", "x01", both))["comments"]
    assert get_suggestion(comment) is None
    assert "+++ b/a.py" in comment["body"]
    assert "+++ b/b.py" in comment["body"]


def test_unchosen_fix_has_no_suggestion():
    write_file("a.py", LINES)
    unsafe = make_proposal(
        "a.py", "x01", make_fix(make_edit("a.py", "x01", "y"), changes="the loss")
    )
    review = render_review(unsafe, make_replacement("a.py", "x02", "y", severity=Severity.WARNING))
    assert [get_suggestion(comment) for comment in review["comments"]] == [None, None]


def test_suggestion_keeps_crlf():
    write_file("a.py", LINES.replace("\n", "\r\n"))
    assert render_review(make_line_proposal(2))["comments"][0]["body"].endswith(
        "suggestion\nx02 = x02 + 1\r\n```"
    )


def test_findings_beyond_comment_limit_go_in_body():
    write_file("a.py", LINES)
    review = render_review(*map(make_line_proposal, range(1, 41)))
    assert len(review["comments"]) == 30
    assert review["body"].count("```diff") == 10


def list_commented_files(commit, files):
    """Add `files` in a pull request, and review a finding on the first line of each `.py` file."""
    base = commit()
    for name, text in files.items():
        write_file(name, text)
    commit()
    names = [name for name in files if name.endswith(".py")]
    review = render_review(
        *(make_replacement(name, "x01", "y") for name in names), base_commit=base
    )
    paths = [comment["path"] for comment in review["comments"]]
    assert all(f"### {name}:1" in review["body"] for name in names if name not in paths)
    return paths


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"b.py": LINES + "#\n" * 20_000}, ["a.py", "z.py"]),
        ({"b.py": LINES + "#" * 500_000}, ["a.py", "z.py"]),
        ({"b.py": LINES, ".gitattributes": "b.py -diff"}, ["a.py", "z.py"]),
        ({f"b{n}.txt": "#\n" * 10_000 for n in range(2)}, ["a.py"]),
        ({f"b{n}.txt": "#" * 400_000 for n in range(3)}, ["a.py"]),
        ({f"b{n}.txt": f"{n}" for n in range(298)}, ["a.py", "z.py"]),
        ({f"b{n}.txt": f"{n}" for n in range(299)}, ["a.py"]),
    ],
)
def test_diff_that_github_does_not_show_gets_no_comment(commit, files, expected):
    assert list_commented_files(commit, {"a.py": LINES, **files, "z.py": LINES}) == expected


def test_changed_file_type_does_not_shift_later_files(commit):
    Path("link").symlink_to("target")
    base = commit()
    Path("link").unlink()
    write_file("link", "text\n")
    write_file("z.py", LINES)
    commit()
    [comment] = render_review(make_replacement("z.py", "x60", "y"), base_commit=base)["comments"]
    assert (comment["path"], comment["line"]) == ("z.py", 60)


def test_uncommitted_change_gets_no_comment(commit):
    base = commit()
    write_file("a.py", LINES)
    commit()
    write_file("a.py", "# not in the pull request\n" + LINES)
    assert render_review(make_line_proposal(1), base_commit=base)["comments"] == []
