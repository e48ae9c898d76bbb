"""The root of both command lines: discovers the commands, and reports errors without a traceback."""

import importlib
import io
import pkgutil
import sys
from typing import Any, cast

import click

from hazecast_edge import __version__
from hazecast_edge.common.errors import UserError

_EXTRA_BY_MODULE = {"amqtt": "demo", "dask": "cluster", "distributed": "cluster"}  # any other is in `train`


class _LazyGroup(click.Group):
    package: str

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules(importlib.import_module(self.package).__path__)
        return sorted(
            module.name.rstrip("_").replace("_", "-") for module in modules if not module.name.startswith("_")
        )

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module_name = "import_" if cmd_name == "import" else cmd_name.replace("-", "_")
        return cast(click.Command, importlib.import_module(f"{self.package}.{module_name}").command)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")  # an ASCII locale cannot encode µ
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UserError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise  # click exits silently, as `| head` expects
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(message) from None
        except ModuleNotFoundError as error:
            extra = _EXTRA_BY_MODULE.get(error.name or "", "train")
            raise click.ClickException(
                f"This command needs {error.name}, which comes with the `{extra}` extra. "
                f'In a clone of Hazecast, run: pip install ".[{extra}]"'
            ) from None


def create_command_group(package: str, help_text: str) -> click.Group:
    """Return a group whose commands are the public modules of `package`, imported on demand."""
    group = _LazyGroup(
        help=help_text, context_settings={"help_option_names": ["-h", "--help"], "show_default": True}
    )
    group.package = package
    return click.version_option(__version__, message="hazecast %(version)s")(group)
