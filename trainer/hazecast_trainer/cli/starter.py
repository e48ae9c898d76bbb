"""`hazecast starter`."""

from importlib.util import find_spec
from pathlib import Path

import click

from hazecast_edge.cli._options import OUTPUT_FILE
from hazecast_edge.common.errors import UserError


@click.command("starter")
@click.argument("directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", "output_file", type=OUTPUT_FILE, required=True, help="The model file to write.")
@click.option(
    "--steps", "step_count", type=click.IntRange(1), help="Fewer steps than the recipe's, for a trial."
)
@click.option("--seed", type=click.IntRange(0, 2**31), default=0, help="The random seed.")
def command(directory: Path, output_file: Path, step_count: int | None, seed: int) -> None:
    """Pretrain the starter model on the corpus in DIRECTORY.

    DIRECTORY contains stations.csv and a Parquet file for each station. The same command resumes an
    interrupted run, from a checkpoint beside the model file. It needs the pretrain extra.
    """
    if not (directory / "stations.csv").is_file():
        raise UserError(f"{directory} has no stations.csv. docs/model-card.md describes a corpus's layout.")
    if find_spec("torch") is None:
        raise UserError(
            "Pretraining needs PyTorch. In the project's directory, run: pip install '.[pretrain]'"
        )
    from hazecast_edge.common.atomic_file import open_atomic
    from hazecast_trainer.pretraining.loop import Recipe
    from hazecast_trainer.pretraining.pretrain import pretrain_starter

    recipe = Recipe(step_count or Recipe.step_count, seed)
    checkpoint = output_file.with_name(f"{output_file.stem}-{recipe.step_count}-{seed}.checkpoint")

    def report_progress(step: int, loss: float) -> None:
        click.echo(f"Step {step:,} of {recipe.step_count:,}: loss {loss:.4f}", err=True)

    model_bytes, scores = pretrain_starter(directory, recipe, checkpoint, report_progress)
    with open_atomic(output_file) as file:
        file.write(model_bytes)
    checkpoint.unlink()
    click.echo(f"Wrote {output_file} ({len(model_bytes) / 1000:.0f} KB). PM2.5 in the held-out cities:")
    for condition, (ratio, coverage) in scores.items():
        click.echo(f"  {condition}: MAE {ratio:.3f} of persistence's, coverage {coverage:.0%}")
