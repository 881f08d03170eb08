"""GitLab's code quality report."""

import json

from inplace_fix.reports.code_hosts import list_hosted_items
from inplace_fix.results.finding_keys import compute_fingerprints
from inplace_fix.results.result_data import ResultData
from inplace_fix_analysis.findings import Severity

_SEVERITIES = {Severity.ERROR: "major", Severity.WARNING: "minor", None: "info"}


def render_report(result: ResultData) -> str:
    fingerprints = compute_fingerprints(result)
    issues = [
        {
            "description": "; ".join(hosted.message_lines),
            "check_name": hosted.kind.value,
            "fingerprint": fingerprints[hosted.subject],
            "severity": _SEVERITIES[hosted.severity],
            "location": {
                "path": hosted.repository_path,
                "lines": {"begin": hosted.region.line, "end": hosted.region.end_line},
            },
        }
        for hosted in list_hosted_items(result)
    ]
    return json.dumps(issues, indent=2) + "\n"
