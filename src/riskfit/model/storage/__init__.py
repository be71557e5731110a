"""The model file: its fields, its JSON, and its migration from earlier versions."""
