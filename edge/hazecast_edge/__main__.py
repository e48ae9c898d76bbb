"""The `hazecast-edge` command."""

from hazecast_edge.cli._group import create_command_group

main = create_command_group(
    "hazecast_edge.cli", "Forecast air quality from live sensors, on the computer beside them."
)

if __name__ == "__main__":
    main(prog_name="hazecast-edge")
