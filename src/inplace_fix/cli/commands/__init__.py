"""Each module defines the click command of the same name, and is imported on demand."""
