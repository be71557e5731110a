"""Reading a whole table back into plain lists."""

import pytest

from riskfit.errors import RiskfitError
from riskfit.tables import open_table
from riskfit.tables.batch import Labels, Request


def cells(column):
    if isinstance(column, Labels):
        return [None if code < 0 else column.labels[code] for code in column.codes]
    return [None if value != value else value for value in column.values.tolist()]


def gather(batches, names):
    found = {name: [] for name in names}
    for batch in batches:
        for name in names:
            values = cells(batch.columns[name])
            assert len(values) == batch.size
            found[name] += values
    return found


def batches_of(data, *names, labels=(), key=None, na=None, **options):
    table = open_table(data, [*names, *([key] if key else [])], **options)
    return list(table.batches(Request(names, frozenset(labels), (key,) if key else (), na)))


def read(data, *names, **options):
    return gather(batches_of(data, *names, **options), names)


def places(batches):
    return [batch.origin.locate(row) for batch in batches for row in range(batch.size)]


def refusal(data, *names, **options):
    with pytest.raises(RiskfitError) as caught:
        read(data, *names, **options)
    return str(caught.value)
