"""The operations that the command line, the plugins and the Python API share."""
