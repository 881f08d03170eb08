"""The `inplace-fix` entry point: selects the command, and maps every failure to exit code 2."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
lazy import traceback

import click

from inplace_fix.cli.terminal import print_error
from inplace_fix.errors import InplaceFixError

SUBCOMMANDS = ("explain", "run", "server", "verify")
_INTERRUPTED_EXIT_CODE = 130


def main(args: Sequence[str] | None = None, prog_name: str = "inplace-fix") -> None:
    """Without a subcommand, the arguments are options and paths for `check`."""
    arguments = list(sys.argv[1:] if args is None else args)
    name = "check"
    if arguments and arguments[0] in SUBCOMMANDS:
        name = arguments.pop(0)
        prog_name += f" {name}"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for legacy code pages
    owns_process = name == "check" and args is None
    if owns_process:
        gc.disable()  # imports create no garbage, and the analysis collects its own
    exit_code = _invoke_command(name, arguments, prog_name)
    if exit_code == _INTERRUPTED_EXIT_CODE and owns_process:
        sys.stdout.flush()
        os._exit(exit_code)  # sys.exit would wait for the workers, which exit with this process
    if owns_process:
        gc.freeze()  # skips the collection at exit
    sys.exit(exit_code)


def _invoke_command(name: str, arguments: list[str], prog_name: str) -> int:
    """Python and click exit with 1 on failure, but here 1 means that a fault was found."""
    try:
        command: click.Command = getattr(import_module(f"inplace_fix.cli.commands.{name}"), name)
        with command.make_context(prog_name, arguments, help_option_names=["-h", "--help"]) as ctx:
            command.invoke(ctx)
        return 0
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except click.ClickException as error:
        error.show()
    except click.Abort, KeyboardInterrupt:
        print_error("interrupted")
        return _INTERRUPTED_EXIT_CODE
    except BrokenPipeError:  # `| head`; Python would fail again on flushing at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (InplaceFixError, OSError) as error:
        print_error(str(error))
    except Exception:
        traceback.print_exc()
        print_error("this is a bug in inplace-fix; please report it with the lines above")
    return 2
