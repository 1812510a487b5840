"""Types, errors and reports, which every other layer uses."""
