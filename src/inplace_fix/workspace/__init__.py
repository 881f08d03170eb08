"""The user's files: discovery, notebooks, diffs and git history."""
