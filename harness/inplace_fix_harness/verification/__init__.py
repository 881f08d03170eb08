"""Decides whether two versions are equivalent, and which fixes a run verifies."""
