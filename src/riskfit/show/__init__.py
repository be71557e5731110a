"""Faces of a model: words, figures and a page. Nothing below imports these at load time."""
