"""From rows, a loss and penalties to a `Solution`, by Newton steps that are each a `System`.

A `Problem` is a loss on some rows, and an `Objective` adds the strengths and a selection of those
rows. A `Fit` is an objective on its way to the minimum: each step solves a `System`, by its
`Factor`. A finished fit gives a `Solution`, whose `Tuning` says where to start a `Refit`.
"""
