"""The kernels' exponentials and logarithms, against NumPy's and SciPy's."""

import numpy as np
from scipy import special
from support import close

from riskfit.losses import Logistic, Poisson, Predictions

RANDOM = np.random.default_rng(0)


def test_the_exponential_is_right_from_underflow_to_overflow(build):
    ends = [-np.inf, -800, -745, -710, -1e-300, 0, 709.78, 709.79, 1e9, np.inf, np.nan]
    x = np.concatenate([RANDOM.uniform(-708, 709, 5000), RANDOM.normal(size=5000), ends])
    with np.errstate(over="ignore"):
        np.testing.assert_allclose(Poisson().mean(x), np.exp(x), rtol=4.5e-16, atol=5e-324)
    close(Poisson().mean(x[:12].reshape(3, 4).T), np.exp(x[:12].reshape(3, 4).T), 1e-15)


def test_the_logarithm_is_right_at_every_size_and_near_one(build):
    ends = [5e-324, 1e-310, 1 - 2.0**-53, 1, 1 + 2.0**-52, 2, 1.7e308, np.inf]
    x = np.concatenate([np.exp(RANDOM.uniform(-700, 700, 5000)), RANDOM.uniform(0, 3, 5001), ends])
    np.testing.assert_allclose(Poisson().targets(x), np.log(x), rtol=7e-16)
    close(Poisson().targets(np.zeros(3)), np.log([0.25] * 3), 1e-15)


def test_log_loss_keeps_its_digits_in_both_tails(build):
    linear = np.concatenate([RANDOM.normal(size=3000) * 3, RANDOM.uniform(-190, 190, 999), [0, 0]])
    y = RANDOM.choice([0, 0.25, 1], len(linear))
    predictions = Predictions(y, -linear, np.zeros(len(y)))
    p, q = special.expit(linear), special.expit(-linear)
    losses, slopes, curvatures = Logistic().derivatives(predictions)
    close(losses, -y * special.log_expit(linear) - (1 - y) * special.log_expit(-linear), 2e-15)
    close(curvatures, p * q, 2e-15)
    assert (abs(slopes - (y * q - (1 - y) * p)) <= 2e-15 * (y * q + (1 - y) * p)).all()
    close(Logistic().errors(predictions), slopes / np.sqrt(p * q), 2e-15)


def test_the_losses_take_arrays_of_any_shape():
    y, linear = np.array([0.0, 1.0]), np.array([[-1.0], [0.5], [2.0]])
    targets = Logistic().targets(y)
    losses = Logistic().losses(Predictions(y, targets - linear, targets))
    close(losses, np.logaddexp(0, linear) - y * linear, 1e-14)
    close(Poisson().targets(np.exp(linear + y).T), (linear + y).T, 1e-14, 1e-15)
