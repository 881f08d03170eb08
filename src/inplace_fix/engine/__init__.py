"""Run the analysis and the codemods, with the cache and worker processes."""
