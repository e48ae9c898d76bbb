"""The `hazecast` command."""

from hazecast_edge.cli._group import create_command_group

main = create_command_group("hazecast_trainer.cli", "Train, test and roll out air quality models.")

if __name__ == "__main__":
    main(prog_name="hazecast")
