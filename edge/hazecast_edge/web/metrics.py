"""`/metrics`, in the Prometheus text format."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from hazecast_edge.web.api import JsonObject, build_sensor_list, build_status
from hazecast_edge.web.site_snapshot import SiteSnapshot

METRICS_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Sample = tuple[dict[str, str], float | None]  # labels and value; None omits the sample

_LABEL_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def render_metrics(site: SiteSnapshot, name_filter: str, offset: int) -> bytes:
    """Return the metrics of a private device, and of the sensors that `build_sensor_list` selects."""
    sensor_list = build_sensor_list(site, name_filter, offset)
    families = [
        *(() if site.config.web.public else _render_device_metrics(site, build_status(site), sensor_list)),
        *_render_sensor_metrics(sensor_list["sensors"]),
    ]
    return "".join(families).encode()


def _render_device_metrics(site: SiteSnapshot, status: JsonObject, sensor_list: JsonObject) -> Iterator[str]:
    build = {"version": status["software"], "model_sha256": status["model_sha256"] or ""}
    yield _format_family(
        "info",
        "The software, the model and the index.",
        [(build | {"standard": status["standard"]["name"]}, 1)],
    )
    outcomes = ("accepted", "rejected", "duplicate", "ignored")
    yield _format_family(
        "readings_total",
        "Messages, by outcome.",
        [({"outcome": outcome}, status[f"readings_{outcome}"]) for outcome in outcomes],
    )
    for name, help_text, value in (
        ("late_readings_total", "Readings that came after their hour closed.", status["readings_late"]),
        ("redated_readings_total", "Readings whose own time was not believed.", status["readings_redated"]),
        ("forecasts_total", "Forecasts stored.", status["forecasts_issued"]),
        ("closed_hour_timestamp_seconds", "The start of the newest closed hour.", site.closed_hour or None),
        ("outbox_pending_rows", "Stored rows that InfluxDB does not have yet.", status["outbox_pending"]),
        ("outbox_dropped_rows_total", "Unsent rows deleted at the disk cap.", status["outbox_dropped"]),
        ("influx_refused_lines_total", "Lines that InfluxDB refused for good.", status["influx_refused"]),
        ("sensors", "Sensors that have sent a pollutant.", sensor_list["total"]),
        ("broken_sensors", "Those that are silent or faulty.", sensor_list["broken"]),
        ("alarms", "Troubles of the device itself; /healthz names them.", len(status["alarms"])),
        ("air_alerts", "Groups in an episode of poor air.", len(status["alerts"])),
    ):
        yield _format_family(name, help_text, [({}, value)])


def _render_sensor_metrics(summaries: list[JsonObject]) -> Iterator[str]:
    # Each of these lists holds pairs of labels and a source object.
    sensors = [({"sensor": summary["sensor"]}, summary) for summary in summaries]
    forecasts = [
        (labels, sensor["forecast"])
        for labels, sensor in sensors
        if sensor["forecast"] and not sensor["forecast"]["stale"]
    ]
    days = [
        (labels | {"day": day}, forecast[day])
        for labels, forecast in forecasts
        for day in ("today", "tomorrow")
    ]
    bands = [
        (labels | {"leads": band["leads"]}, band)
        for labels, sensor in sensors
        if sensor["skill"]
        for band in sensor["skill"]["bands"]
    ]
    for name, help_text, get_value, sources in (
        (
            "sensor_broken",
            "1 while a sensor is silent or faulty.",
            lambda sensor: int(sensor["broken"]),
            sensors,
        ),
        (
            "sensor_heard_timestamp_seconds",
            "When its newest reading of a pollutant arrived.",
            lambda sensor: int(datetime.fromisoformat(sensor["heard"]).timestamp()),
            sensors,
        ),
        ("pm25_ugm3", "The newest hour's PM2.5.", lambda forecast: forecast["now"].pm25, forecasts),
        ("pm25_index", "The present PM2.5 sub-index.", lambda forecast: forecast["now"].index, forecasts),
        ("day_mean_ugm3", "The day's forecast mean PM2.5.", lambda day: day.mean, days),
        ("day_peak_ugm3", "The day's forecast highest hour.", lambda day: day.peak, days),
        (
            "day_chance_ratio",
            "The chance that the day's mean passes the threshold.",
            lambda day: day.chance,
            days,
        ),
        (
            "day_overall_index",
            "The day's forecast index over all pollutants.",
            lambda day: day.overall and day.overall.index,
            days,
        ),
        ("error_ugm3", "The live mean absolute error.", lambda band: band["mae"], bands),
        (
            "persistence_error_ugm3",
            "That of assuming no change.",
            lambda band: band["persistence_mae"],
            bands,
        ),
        ("coverage_ratio", "The share of hours between p10 and p90.", lambda band: band["coverage"], bands),
    ):
        yield _format_family(name, help_text, _extract_samples(get_value, sources))


def _extract_samples(get_value: Any, sources: list[tuple[dict[str, str], Any]]) -> Iterator[Sample]:
    return ((labels, get_value(source)) for labels, source in sources)


def _format_family(name: str, help_text: str, samples: Iterable[Sample]) -> str:
    name, metric_type = f"hazecast_{name}", "counter" if name.endswith("_total") else "gauge"
    lines = (
        f"{name}{_format_labels(labels)} {value}\n"
        for labels, value in samples
        if value is not None and value == value
    )
    return f"# HELP {name} {help_text}\n# TYPE {name} {metric_type}\n{''.join(lines)}"


def _format_labels(labels: dict[str, str]) -> str:
    pairs = ",".join([f'{name}="{value.translate(_LABEL_ESCAPES)}"' for name, value in labels.items()])
    return pairs and f"{{{pairs}}}"
