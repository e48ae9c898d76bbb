"""The operator's side of signed updates. Only `hazecast retrain` needs more than the base install."""
