"""Read history, outlooks and forecast tables from files, data frames and servers.

`history.read_history` runs these stages in order. Each returns a new result with its warnings, and none
modifies its input.

1. `sources` opens a source as sheets: tables whose header has been located.
2. `layout` and `timestamps` detect the role of each column, and `scan` parses the rows into arrays.
3. `unit_inference` converts values to standard units, and `time_resolution` converts times to UTC.
4. `batches` and `sensor_names` assign the readings to named sensors.
5. `assembly` averages them into an hourly table.

`consistency` checks the results of the last two against the evidence in the data.
"""

from hazecast_trainer.readers.hints import Hints
from hazecast_trainer.readers.history import History, read_history
from hazecast_trainer.readers.outlook_files import read_outlooks
from hazecast_trainer.readers.sources.dispatch import Source
from hazecast_trainer.readers.typed_tables import parse_numbers, read_table, read_text_frame

__all__ = [
    "Hints",
    "History",
    "Source",
    "parse_numbers",
    "read_history",
    "read_outlooks",
    "read_table",
    "read_text_frame",
]
