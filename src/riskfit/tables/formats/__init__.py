"""Where rows come from: files in each format, frames in memory, and streams."""
