from hazecast_edge.data.times import HOUR


def store_hours(state, table, first, last):
    """Store the hours of `table` at indices `first` to `last - 1` as raw and screened, and return them."""
    hours = table.slice_hours(table.start + first * HOUR, table.start + last * HOUR)
    state.hours.merge_raw(hours, overwrite=True)
    state.hours.save_screened(hours)
    return hours
