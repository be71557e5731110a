"""How often the intervals cover: the trials, their scores, and the audit."""
