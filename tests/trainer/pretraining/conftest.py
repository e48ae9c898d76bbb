import numpy as np
import polars as pl
import pytest

from hazecast_trainer.demo.simulation import simulate_site


@pytest.fixture(scope="session")
def corpus_directory(tmp_path_factory):
    """Return a corpus of two simulated stations in one city."""
    directory, table = tmp_path_factory.mktemp("corpus"), simulate_site(days=160, sensor_count=2).table
    for row, name in enumerate(("xx-town-1", "xx-town-2")):
        columns = dict(zip(table.quantities, table.values[row].T, strict=True))
        times = (table.hours * 1000).astype(np.dtype("datetime64[ms]"))
        pl.DataFrame({"time": times, **columns}).write_parquet(directory / f"{name}.parquet")
    rows = "station,city,latitude,longitude\nxx-town-1,Town,50,10\nxx-town-2,Town,50.1,10\n"
    (directory / "stations.csv").write_text(rows)
    return directory
