"""Source to findings. Standard `ast` only: imports neither torch nor libcst."""
