"""`python -m inplace_fix`."""

from inplace_fix.cli.main import main

if __name__ == "__main__":
    main(prog_name="inplace-fix")
