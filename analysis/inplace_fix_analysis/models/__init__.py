"""Models of library code. Each module registers its models when it is imported."""
