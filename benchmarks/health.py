"""Measure screening: the valid hours that it withholds, and the injected faults that it detects and how soon.

python benchmarks/health.py --data DIRECTORY
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from hazecast_edge.config.site import Config
from hazecast_edge.data.arrays import Bools, Floats
from hazecast_edge.data.hourly_table import HourlyTable
from hazecast_edge.quality.screening import screen_hours
from hazecast_trainer.readers import read_history

REFERENCE_SETS = ("beijing", "shanghai", "guangzhou", "delhi", "portugal", "madrid", "poland")
FAULT_HOURS = 96
SMOKE_HOURS = 36
FAULT_SPACING = 240  # hours from one fault to the next, on another sensor

FaultModel = Callable[
    [Floats, np.random.Generator], Floats
]  # from the true values to what the sensor reports

FAULTS: dict[str, FaultModel] = {
    "saturated at 999.9": lambda true_values, _: np.full_like(true_values, 999.9),
    "stuck at its last value": lambda true_values, _: np.full_like(true_values, true_values[0]),
    "dead at 0": lambda true_values, _: np.zeros_like(true_values),
    "flat, under 1": lambda true_values, generator: generator.uniform(0.1, 0.9, len(true_values)).round(1),
    "one-hour spike of 300 to 1,000": lambda true_values, generator: (
        true_values[:1] + generator.uniform(300, 1000)
    ),
    "reads 3 to 5 times too high": lambda true_values, generator: true_values * generator.uniform(3, 5),
    "reads 3 to 5 times too low": lambda true_values, generator: true_values / generator.uniform(3, 5),
    "offset of 100 to 200": lambda true_values, generator: true_values + generator.uniform(100, 200),
    "drifts to 5 times too high": lambda true_values, _: true_values * np.linspace(1, 5, len(true_values)),
    "noise from 0 to 300": lambda true_values, generator: generator.uniform(0, 300, len(true_values)),
}


def simulate_plume(true_values: Floats, generator: np.random.Generator) -> Floats:
    """Add smoke at one sensor: it arrives within an hour, and fluctuates around 200 to 600 µg/m³."""
    fluctuation = np.convolve(generator.normal(0, 0.3, SMOKE_HOURS + 3), np.ones(4), "valid")
    return true_values[:SMOKE_HOURS] + generator.uniform(200, 600) * np.exp(fluctuation)


def read_sets(data: Path) -> dict[str, HourlyTable]:
    return {name: read_history([data / "bench" / f"{name}.csv.gz"], Config()).raw for name in REFERENCE_SETS}


def find_withheld(table: HourlyTable) -> Bools:
    return np.isnan(screen_hours(table, Config()).table.get_column("pm25")) & ~np.isnan(
        table.get_column("pm25")
    )


def compute_losses(table: HourlyTable) -> tuple[float, float]:
    """Return the withheld fraction of all hours, and of the highest 1% of hours."""
    pm25, is_withheld = table.get_column("pm25"), find_withheld(table)
    return is_withheld.sum() / (~np.isnan(pm25)).sum(), is_withheld[pm25 >= np.nanquantile(pm25, 0.99)].mean()


def inject_fault(table: HourlyTable, fault: FaultModel, seed: int) -> list[Bools]:
    """Inject `fault` repeatedly, and return for each case which of its hours it caused to be withheld."""
    generator, values, cases = np.random.default_rng(seed), table.values.copy(), []
    pm25 = values[:, :, table.quantities.index("pm25")]
    for start in range(FAULT_HOURS, table.length - FAULT_SPACING, FAULT_SPACING):
        sensor, first = generator.integers(len(table.sensors)), start + generator.integers(24)
        true_values = pm25[sensor, first : first + FAULT_HOURS]
        if not np.isnan(true_values[0]) and np.isnan(true_values).mean() < 0.25:
            reported = np.minimum(fault(true_values, generator), 2000)
            hours = np.s_[sensor, first : first + len(reported)]
            pm25[hours] = np.where(np.isnan(pm25[hours]), np.nan, reported)
            cases.append(hours)
    is_withheld = find_withheld(replace(table, values=values)) & ~find_withheld(table)
    return [is_withheld[hours] for hours in cases]


def scale_to_clean_air(table: HourlyTable) -> HourlyTable:
    """Return `table` scaled to a median of 3 µg/m³ and rounded, as an integer monitor would report it."""
    pm25 = table.select_quantities(["pm25"])
    return replace(pm25, values=np.rint(pm25.values * 3 / np.nanmedian(pm25.values)))


def report_losses(tables: dict[str, HourlyTable]) -> None:
    print("| Set | Hours withheld | Of the highest hundredth | Made clean: hours | Highest hundredth |")
    print("|---|---|---|---|---|")
    for name, table in tables.items():
        print(
            f"| {name} |",
            *(
                f"{fraction:.2%} |"
                for fraction in (*compute_losses(table), *compute_losses(scale_to_clean_air(table)))
            ),
        )


def report_subsets(table: HourlyTable, seed: int) -> None:
    """Print the losses of small networks of distant stations, the worst case for neighbour checks."""
    generator, results = np.random.default_rng(seed), []
    for size in (4, 5, 6, 7, 8, 9, 10, 11) * 4:
        rows = generator.choice(len(table.sensors), size, replace=False)
        names = tuple(table.sensors[row] for row in rows)
        results.append(compute_losses(replace(table, sensors=names, values=table.values[rows])))
    worst, passed_count = np.max(results, axis=0), (np.max(results, axis=1) < 0.005).sum()
    print(
        f"\nOf {len(results)} random networks of 4 to 11 of poland's stations, "
        f"{passed_count} lose under 0.5% on both counts. "
        f"The worst figures are {worst[0]:.2%} and {worst[1]:.2%}."
    )


def report_faults(table: HourlyTable, seed: int) -> None:
    print("| Fault | Cases | Caught | Hours until caught: median | 90th percentile | Faulty hours withheld |")
    print("|---|---|---|---|---|---|")
    results = {
        name: inject_fault(table, fault, seed + index) for index, (name, fault) in enumerate(FAULTS.items())
    }
    results["all"] = [case for cases in results.values() for case in cases]
    for name, cases in results.items():
        delays = [case.argmax() + 1 for case in cases if case.any()]
        delay_percentiles = [f"{hours:.0f}" for hours in np.percentile(delays or [np.nan], (50, 90))]
        fraction = np.concatenate(cases).mean()
        print(
            f"| {name} | {len(cases)} | {len(delays) / len(cases):.1%} | "
            f"{' | '.join(delay_percentiles)} | {fraction:.0%} |"
        )
    smoke = np.array(inject_fault(table, simulate_plume, seed))
    print(
        f"\nSmoke at one sensor, {len(smoke)} plumes of {SMOKE_HOURS} hours: {1 - smoke[:, 0].mean():.0%} of "
        f"first hours are kept, and {1 - smoke[:, 1:].mean():.1%} of later ones."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the directory that contains bench/")
    parser.add_argument("--seed", type=int, default=2026)
    options = parser.parse_args()
    tables = read_sets(options.data)
    report_losses(tables)
    report_subsets(tables["poland"], options.seed)
    print("\nFaults in beijing, with PM2.5 alone. One is caught once an hour of it is withheld.\n")
    report_faults(tables["beijing"].select_quantities(["pm25"]), options.seed)


if __name__ == "__main__":
    main()
