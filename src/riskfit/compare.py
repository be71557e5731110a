"""Compare models' risks on the same held-out rows, or assess predictions made elsewhere."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

import numpy as np

from riskfit.design.counts import written_out
from riskfit.design.feed import Job, open_job
from riskfit.design.formula.expansion import Formula, read_formula
from riskfit.design.formula.indicators import without_indicators
from riskfit.design.response import common_inverses, natural_response
from riskfit.design.survey.learning import learn_designs
from riskfit.errors import RiskfitError, check_flags, checked_level, listed, quoted
from riskfit.fitting import preparation
from riskfit.fitting.learners import BlackBox
from riskfit.fitting.paired import Paired, fit_together, own_method, rows_together, scoring_loss
from riskfit.fitting.preparation import make_inputs, read_for, table_formula, wanted_columns
from riskfit.holdout.method import Method, make_method
from riskfit.linalg.predictor import as_predictor
from riskfit.linalg.scaling import unscaled
from riskfit.losses import Huber, Loss, Predictions, as_loss
from riskfit.model.diagnosis import was_fitted_to
from riskfit.model.evaluation import as_present, differences_as_fitted, fixed_differences
from riskfit.model.matrices import named_columns, vector
from riskfit.model.model import Model
from riskfit.model.record import Inputs
from riskfit.passes.block import Block
from riskfit.passes.runner import MEMORY
from riskfit.risk.differences import as_given
from riskfit.risk.estimate import Risk
from riskfit.risk.scoring import new_rows_risk
from riskfit.risk.statistics import critical
from riskfit.time.clock import ORIGIN
from riskfit.time.options import timed, with_time
from riskfit.time.reading import in_time
from riskfit.time.steps import clock_for

if TYPE_CHECKING:
    from riskfit.show.ranking import Ranking

Entry: TypeAlias = Model | str | BlackBox


def compare(
    models: Mapping[str, Entry] | Sequence[Entry],
    data: Any,
    *,
    refit: bool | None = None,
    loss: object = None,
    penalty: object = None,
    weights: str | None = None,
    counts: str | None = None,
    cluster: str | Sequence[str] | None = None,
    time: str | Literal[False] | None = None,
    horizon: int | None = None,
    series: str | None = None,
    level: float = 0.95,
    flexible: bool = False,
    missing: str | None = None,
    na: Sequence[str] | None = None,
    encoding: str | None = None,
    client: Any = None,
    seed: int = 0,
    memory: float = MEMORY,
    threads: int | None = None,
) -> "Ranking":
    """Rank models or formulas by held-out risk, with an interval for each gap to the best.

    A model is refitted with its own loss, penalty and constraints, and a formula with those given
    here. An option that is left out is the one that the models share. Models of `y` and of its log
    or square root are scored in the units of `y`. Beside a `riskfit.sklearn.Learner`, every entry
    is refitted on the same splits.

    Args:
        models: Two or more formulas, fitted models or learners, in a list or in a dict by name.
        data: As for `fit`. Only rows that every model can use are compared.
        refit: For a model that was fitted to other rows. True fits its recipe again on these, and
            False scores it as it is, as `evaluate` would. Left out, that case is refused.
        loss: Scores them all, and fits the formulas.
        penalty: For the formulas.
        weights: As for `fit`.
        counts: As for `fit`.
        cluster: As for `fit`.
        time: As for `fit`. Every model then predicts the same later rows.
        horizon: As for `fit`.
        series: As for `fit`.
        level: That of each interval.
        flexible: For the formulas. A flexible model makes all its choices again.
        missing: As for `fit`.
        na: As for `fit`.
        encoding: As for `fit`.
        client: As for `fit`.
        seed: As for `fit`.
        memory: As for `fit`.
        threads: As for `fit`.

    Returns:
        A table of `model, n, risk, difference, difference_low, difference_high`, best first. Where
        an interval holds 0 the data cannot tell the two apart, and the printed table says so.

    Example:
        >>> formulas = ["body_mass_g ~ sex", "body_mass_g ~ sex + species"]
        >>> riskfit.compare(formulas, "examples/penguins.csv")["model"][0]
        'body_mass_g ~ sex + species'
    """
    check_flags(refit=refit, flexible=flexible)
    named, level = _named(models), checked_level(level)
    known = [model for model in named.values() if isinstance(model, Model)]
    theirs = [model.inputs for model in known]
    # Only the first cluster column bears on the risk, so models may differ in the second.
    ways = 2 if len({own.clusters for own in theirs}) == 1 else 1
    inputs = make_inputs(
        _shared("weights", weights, [own.weights for own in theirs]),
        _shared("cluster", cluster, [own.clusters[:ways] for own in theirs]),
        _shared("na", na, [own.na for own in theirs]),
        _shared("encoding", encoding, [own.encoding for own in theirs]),
        _shared("missing", missing, [own.missing for own in theirs if not own.flexible]) or "drop",
        counts,
    )
    inputs = _shared_time(inputs, theirs, time, horizon, series)
    # Huber's delta is chosen by each fit, so two choices are still one loss.
    losses = [Huber() if isinstance(model.loss, Huber) else model.loss for model in known]
    scored = as_loss(_shared("loss", loss, losses) or "squared")
    wanted = [x for own in (m.design.formula for m in known) for x in own.sources(own.named)]
    wanted += filter(None, [counts])
    if refit is not None and not refit:
        if len(known) < len(named):
            raise RiskfitError(
                "refit=False scores fitted models as they are, and a formula is not one, nor is a "
                "Learner. Fit it to other rows first, or give refit=True."
            )
        # As in `evaluate`, the models' clusters and time apply only if the rows have them.
        lagged = any(model.design.formula.lags for model in known)
        wanted += filter(None, [inputs.weights, inputs.cluster if cluster else None])
        wanted += filter(None, [inputs.time, inputs.series] if lagged or time else [])
        with open_job(data, wanted, inputs.encoding, memory, threads, client) as job:
            return _as_fitted(job, list(named), known, inputs, scored, level)
    learners = {i: m for i, m in enumerate(named.values()) if isinstance(m, BlackBox)}
    methods = [_method(model, inputs, scored, penalty, seed) for model in named.values()]
    texts = (getattr(m, "formula", m) for m in named.values() if not isinstance(m, Model))
    wanted += wanted_columns(map(str, texts), inputs)
    with open_job(data, wanted, inputs.encoding, memory, threads, client) as job:
        for name, model in () if refit else named.items():
            if isinstance(model, Model) and not was_fitted_to(model, job):
                raise RiskfitError(
                    f"Model {quoted(name)} was fitted to other rows than these. To score it as it "
                    "is, give refit=False (--no-refit). To fit its recipe again on these rows, "
                    "give refit=True (--refit)."
                )
        inputs = _shared_counts(job, inputs, known)
        given = [_formula(job, m, read_for(inputs, scored), flexible) for m in named.values()]
        job = written_out(job, [formula for formula, _ in given], inputs.counts)
        paired = fit_together(job, list(named), given, methods, inputs, scored, learners)
        table = _ranking(list(named), paired, level)
        if len(named) == 1:
            table._risk = paired.trained[0].risk(paired.differences.fitting)
    return table


def _as_fitted(
    job: Job, names: list[str], models: list[Model], inputs: Inputs, loss: Loss, level: float
) -> "Ranking":
    from riskfit.show.ranking import ranking

    seen = [name for name, model in zip(names, models, strict=True) if was_fitted_to(model, job)]
    inputs = as_present(_shared_counts(job, inputs, models), job.table.names)
    formulas = [model.design.formula for model in models]
    job = written_out(job, formulas, inputs.counts)
    clocks = [m.inputs.clock for m in models if m.inputs.clock and m.inputs.time == inputs.time]
    if clocks and inputs.time is not None:
        # Lags follow the clock of the model whose training rows end last.
        latest = max(clocks, key=lambda own: own.times_of(np.array([ORIGIN]))[0])
        clock = clock_for(job, inputs.time, inputs.na, latest)
        job = in_time(job, formulas, clock, inputs.time, inputs.series)
        inputs = replace(inputs, clock=latest)
    else:
        job, inputs = timed(job, formulas, inputs)
    inverses = common_inverses([formula.response for formula in formulas])
    loss = scoring_loss(loss, [model.loss for model in models], inverses)
    found, degrees, dropped, notes = differences_as_fitted(job, models, inputs, loss)
    units = natural_response(formulas[0].response) if any(inverses) else formulas[0].response
    reach = critical(level, degrees) * found.errors
    table = ranking(names, found, reach, level, loss, units.label, dropped, False)
    table.notes += ("The models were scored as they are, with no refit.", *notes)
    if seen:
        table.notes += (
            f"These are the training rows of {listed(seen)}, so that risk is too low. For a "
            "held-out one, give refit=True.",
        )
    return table


def _shared_counts(job: Job, inputs: Inputs, models: list[Model]) -> Inputs:
    """A model's counts apply if the rows have that column."""
    own = [m.inputs.counts if m.inputs.counts in job.table.names else None for m in models]
    return replace(inputs, counts=_shared("counts", inputs.counts, own))


def _ranking(names: list[str], paired: Paired, level: float) -> "Ranking":
    from riskfit.show.ranking import ranking

    found, survey = paired.differences, paired.learned.survey
    is_timed = paired.inputs.time is not None
    reach = critical(level, paired.degrees_of_freedom) * found.errors
    dropped = survey.rows - (survey.used if is_timed else found.count)
    known = any(fit.estimate.known_clusters for fit in paired.fits)
    table = ranking(names, found, reach, level, paired.loss, paired.units, dropped, known)
    if is_timed:
        risk = min((fit.estimate.risk for fit in paired.fits), key=lambda risk: risk.n)
        table.notes += (f"Tested by {risk.tested}.",)
    if paired.trained and (folds := paired.fits[0].method.folds):
        table.notes += (f"Every model was refitted on the same {len(folds.splits())} splits.",)
    table.notes += paired.notes
    return table


def _named(models: Any) -> dict[str, Entry]:
    if isinstance(models, Mapping):
        pairs = [(str(name), model) for name, model in models.items()]
    else:
        listing = models if isinstance(models, list | tuple) else []
        pairs = [(m.formula if isinstance(m, Model) else str(m), m) for m in listing]
    least = 1 if any(isinstance(model, BlackBox) for _, model in pairs) else 2
    if len(pairs) < least or not all(isinstance(model, Entry) for _, model in pairs):
        raise RiskfitError(
            "Give two or more models or formulas, as a list or a dict by name. A scikit-learn "
            "estimator goes in riskfit.sklearn.Learner(estimator, formula)."
        )
    if len(dict(pairs)) < len(pairs):
        raise RiskfitError("Two of the models have the same formula. Give them names in a dict.")
    return dict(pairs)


def _shared(option: str, given: Any, own: list[Any]) -> Any:
    if given is not None or not own:
        return given
    if any(value != own[0] for value in own):
        raise RiskfitError(f"The models differ in their {option}. Give {option}= for all of them.")
    return own[0]


def _shared_time(
    inputs: Inputs, own: list[Inputs], time: object, horizon: object, series: object
) -> Inputs:
    """If any model is in time, all are: their risks must be for the same rows."""
    dated = [other for other in own if other.time is not None and time is not False]
    if time is None and not dated and any(other.untimed for other in own):
        time = False
    horizon = _shared("horizon", horizon, [other.horizon for other in dated])
    return with_time(
        inputs,
        _shared("time", time, [other.time for other in dated]),
        1 if horizon is None else horizon,
        _shared("series", series, [other.series for other in dated if other.series is not None]),
    )


def _method(model: Entry, inputs: Inputs, loss: Loss, penalty: object, seed: int) -> Method:
    """A learner's is that of its baseline. What it cannot do is refused before any row is read."""
    own: tuple[object, object] = loss, penalty
    directions = None
    if isinstance(model, Model):
        own, directions = own_method(model), model.inputs.directions
    elif isinstance(model, BlackBox):
        model._trainer(loss, inputs.weights is not None)
        own = loss, None
    return make_method(*own, None, bool(inputs.cluster), seed, False, inputs.ahead, directions)


def _formula(job: Job, model: Entry, inputs: Inputs, flexible: bool) -> tuple[Formula, bool]:
    """The formula, and whether to make it flexible."""
    if isinstance(model, BlackBox):
        return table_formula(job, model.formula, inputs), False
    if isinstance(model, str):
        return table_formula(job, model, inputs), flexible
    formula = without_indicators(model.design.formula)
    if text := model.inputs.flexible:
        return read_formula(text, formula.others, formula.aliases).under(formula.family), True
    return formula, False


@overload
def assess(y: Any, predictions: Mapping[str, Any], **options: Any) -> "Ranking": ...
@overload
def assess(y: Any, predictions: Any, **options: Any) -> Risk: ...
def assess(  # type: ignore[misc]
    y: Any,
    predictions: Any,
    *,
    loss: object = "squared",
    weights: Any = None,
    cluster: Any = None,
    level: float = 0.95,
) -> "Risk | Ranking":
    """The mean loss of predictions for rows that they were not fitted to, with its interval.

    Args:
        y: The responses. A row with a missing value is left out, and counted.
        predictions: Any model's prediction for each. Under `logistic`, the probability of yes:
            of two words, the one that `fit` would count as yes. A dict by name has several models'.
        loss: As for `fit`.
        weights: A weight for each row.
        cluster: A label for each row's group, if the rows of a group are not independent.
        level: That of the differences' intervals, given a dict.

    Returns:
        A `Risk`, with an `estimate` and its `interval()`. Given a dict, the table of `compare`.

    Example:
        >>> riskfit.assess([1, 2, 5, 8], [2, 2, 4, 6], loss="absolute").estimate
        1.0
        >>> riskfit.assess([1, 2, 5, 8], {"old": [4, 4, 4, 4], "new": [2, 2, 4, 6]})["model"][0]
        'new'
    """
    scored, level, several = as_loss(loss), checked_level(level), isinstance(predictions, Mapping)
    if several and len(predictions) < 2:
        raise RiskfitError("Give two or more models' predictions in the dict, or one's alone.")
    sets = {"predictions": predictions}
    if several:
        pairs = enumerate(predictions.values(), 1)
        sets = {f"predictions{number}": own for number, own in pairs}
    extra = {"weights": weights, "cluster": cluster}
    given = {"y": y} | sets | {k: v for k, v in extra.items() if v is not None}
    columns = named_columns(list(given), [vector(*pair) for pair in given.items()])
    inputs = Inputs(None if weights is None else "weights", None if cluster is None else "cluster")
    formulas = [read_formula(f"y ~ 0 + I({name})").under(scored) for name in sets]
    with open_job(columns, (), inputs.encoding) as job:
        learned = learn_designs(job, formulas, preparation.training_reading(formulas, inputs))
        rows, survey = learned.rows(job, learned.designs[0]), learned.survey
        predict, dropped = partial(_predictions, scored), survey.rows - survey.used
        if not several:
            risk = new_rows_risk(rows, scored, predict)
            return replace(risk, dropped=dropped, dropped_causes=survey.causes())
        from riskfit.show.ranking import ranking

        scaling = rows.first(partial(unscaled, rows.layout))
        fits = [as_given(as_predictor(scaling, np.zeros(scaling.width)), predict, copy)] * len(sets)
        rows = rows_together(job, learned, learned.designs, inputs)
        found, degrees = fixed_differences(rows, fits, scored, cluster is not None)
    reach = critical(level, degrees) * found.errors
    return ranking(list(map(str, predictions)), found, reach, level, scored, "y", dropped, False)


def _predictions(loss: Loss, block: Block) -> Predictions:
    return loss.predictions(block.responses, block.values(block.dense[0]))
