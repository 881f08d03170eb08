"""`pytest --inplace-watch`. Every pytest run imports this module, so its imports are local."""

from collections.abc import Generator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("inplace-fix").addoption(
        "--inplace-watch",
        action="store_true",
        help="Fail each test in which a write breaks backward, and report that write.",
    )


def pytest_configure(config: pytest.Config) -> None:
    if not config.getoption("--inplace-watch"):
        return
    import pytest

    try:
        from inplace_fix_harness.diagnosis.in_process import track_constructions
    except ModuleNotFoundError as error:
        raise pytest.UsageError(f"--inplace-watch needs torch: {error}") from None
    from inplace_fix.api.watch_block import OverwriteError, watch

    class WatchPlugin:
        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_call(self) -> Generator[None]:
            try:
                with watch():
                    return (yield)
            except OverwriteError as error:
                report = str(error).strip()
            pytest.fail(report, pytrace=False)

    config.add_cleanup(track_constructions().close)
    config.pluginmanager.register(WatchPlugin())
