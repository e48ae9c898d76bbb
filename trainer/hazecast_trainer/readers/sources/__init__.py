"""Open files, data frames and servers as sheets: tables whose header has been located."""
