"""From rows, a loss and penalties to a `Solution`, by Newton steps that are each a `System`."""
