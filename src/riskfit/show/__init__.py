"""Present a fit's record: as a text summary, as figures, and as a page."""
