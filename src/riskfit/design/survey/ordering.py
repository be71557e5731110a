"""Put a category's levels in the order that its column and its calls ask for, baseline first."""

from collections.abc import Mapping

from riskfit.design.formula.arguments import constant, literals, whole_number
from riskfit.design.formula.categories import FACTORS, Factor, crossed_factors, read_factor
from riskfit.design.formula.syntax import Node
from riskfit.design.survey.survey import LabelCounts
from riskfit.design.terms.levels import CROSS, GAP, Levels, as_label, match, sorted_labels
from riskfit.errors import quoted, suggestion


def ordered_levels(node: Node, surveyed: Mapping[str, LabelCounts]) -> Levels:
    """The levels on the rows used. `surveyed` has every category's counts, by its key."""
    counts = surveyed[node.key]
    order = [label for label in _order(node, counts, surveyed) if label != GAP]
    labels = tuple(label for label in (*order, GAP) if label in counts.used)
    return Levels(labels, tuple(counts.used[label] for label in labels))


def _order(node: Node, counts: LabelCounts, surveyed: Mapping[str, LabelCounts]) -> list[str]:
    """All the levels, with those that no row uses, since R counts them in a level's position."""
    if node.is_call("interaction"):
        factors = [ordered_levels(factor, surveyed).labels for factor in crossed_factors(node)]
        ranks = [{label: i for i, label in enumerate(labels)} for labels in reversed(factors)]

        def rank(label: str) -> list[int]:
            parts = reversed(label.split(CROSS))
            return [known.get(part, 0) for known, part in zip(ranks, parts, strict=False)]

        return sorted(sorted_labels(counts.used), key=rank)
    if not node.is_call(*FACTORS):
        return counts.order or sorted_labels((counts.used.keys() | counts.unused) - {GAP})
    factor = read_factor(node)
    labels = _order(factor.inner, counts, surveyed)
    if factor.levels is not None:
        listed = [*map(as_label, factor.levels)]
        places = dict(zip(labels, match(labels, listed).tolist(), strict=False))
        present = set(places.values())
        places |= {label: i for i, label in enumerate(listed) if i not in present}
        labels = sorted((label for label in places if places[label] >= 0), key=places.__getitem__)
    if factor.baseline is None or not counts.used:
        return labels
    baseline = _baseline(factor, factor.baseline, labels)
    if baseline not in counts.used:
        advice = suggestion(baseline, counts.used)
        raise factor.baseline.error(
            f"No row that is used has the level {quoted(baseline)}. {advice}"
        )
    return [baseline, *(label for label in labels if label != baseline)]


def _baseline(factor: Factor, given: Node, labels: list[str]) -> str:
    if factor.number_is == "position":
        if not 1 <= constant(given) <= len(labels):
            raise given.error(
                f"A number here is a position among the {len(labels):,} levels, as in R. "
                f'To name a level, put it in quotes: "{given.label}".'
            )
        return labels[whole_number(given, 1, len(labels)) - 1]
    label = as_label(literals(given)[0])
    if (position := int(match([label], labels)[0])) >= 0:
        return labels[position]
    if factor.number_is == "level or index" and constant(given) in range(-len(labels), len(labels)):
        return labels[int(constant(given))]
    return label
