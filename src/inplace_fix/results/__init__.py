"""Results, the selection of their findings and fixes, and writing fixes to disk."""
