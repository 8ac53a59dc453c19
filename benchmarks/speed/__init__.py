"""Times each step against its baseline. `make bench` runs it."""
