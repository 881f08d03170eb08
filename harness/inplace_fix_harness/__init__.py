"""Runs the user's code: the watcher, the recorder and the comparison."""
