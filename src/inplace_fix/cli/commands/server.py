"""`inplace-fix server`: the language server."""

import click

lazy from inplace_fix.server.handlers import serve_stdio


@click.command()
@click.option("--stdio", is_flag=True, expose_value=False, hidden=True)  # some clients add it
def server() -> None:
    """Run a language server on standard input and output. An editor starts this command.

    It reads the same settings as the command line, from pyproject.toml.
    """
    serve_stdio()
