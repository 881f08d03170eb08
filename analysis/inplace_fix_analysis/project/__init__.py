"""The project's files: parsing, imports, indexes and entry points."""
