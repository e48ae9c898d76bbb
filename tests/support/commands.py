"""Both command-line programs, invoked in this process."""

from click.testing import CliRunner

from hazecast_edge.__main__ import main as edge_main
from hazecast_trainer.__main__ import main as trainer_main


def _make_runner(main):
    def run(*arguments, status=0):
        """Assert the exit `status`, and return all output. An unhandled exception fails the test."""
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


hazecast = _make_runner(trainer_main)
hazecast_edge = _make_runner(edge_main)
