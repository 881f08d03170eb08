"""The note of a related location, which several formats show."""

from inplace_fix.workspace.files import Workspace
from inplace_fix_analysis.findings import RelatedLocation

_MAX_CALLS_SHOWN = 3


def format_related_note(workspace: Workspace, related: RelatedLocation) -> str:
    """Return the note of `related`, with the calls that lead to it."""
    calls = [workspace.format_line(call) for call in related.calls[:_MAX_CALLS_SHOWN]]
    return f"{related.note}, in the call at {', from '.join(calls)}" if calls else related.note
