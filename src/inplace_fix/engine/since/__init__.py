"""`--since`: the current findings minus those of a base revision."""
