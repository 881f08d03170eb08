"""The abstract interpreter: executes Python code and records saves, writes and backward passes.

Most of its modules are mutually recursive, so they import each other as modules, not by name.
"""
