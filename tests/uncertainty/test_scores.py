"""Each score against a slow, obvious version."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats
from scipy.spatial.distance import mahalanobis
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from fairsure.decision.gate import NOISE, Gate
from fairsure.metrics import rc_auc
from fairsure.results.scored import apply_score, pool_seeds
from fairsure.sources.base import Signals
from fairsure.uncertainty import DDU, Mahalanobis, Outputs, Score, softmax_response
from fairsure.uncertainty.huq import interpolated_rank

WEIGHTS = np.random.default_rng(9).normal(size=(3, 5))


def outputs(size, seed):
    rng = np.random.default_rng(seed)
    labels = np.arange(size) % 3
    hidden = 0.5 * WEIGHTS[labels] + rng.normal(size=(size, 5)) * (1 + labels[:, None] / 4)
    logits = hidden @ WEIGHTS.T
    passes = logits[:, None] + rng.normal(size=(size, 6, 3))
    return Outputs(logits, hidden, passes, rng.random(size), WEIGHTS, labels)


TRAIN, VALIDATION, TEST = outputs(150, 0), outputs(90, 1), outputs(40, 2)
BY_CLASS = [TRAIN.hidden[TRAIN.labels == c] for c in range(3)]


def score(name, rows=TEST, **options):
    scorer = Score.named(name)(**options)
    return scorer.score(rows, scorer.fit(TRAIN, VALIDATION))


def slow_md(rows):
    inverse = np.linalg.inv(np.cov(np.vstack([r - r.mean(0) for r in BY_CLASS]).T, bias=True))
    return np.array([min(mahalanobis(x, r.mean(0), inverse) ** 2 for r in BY_CLASS) for x in rows])


def slow_versions():
    plain, passes = special.softmax(TEST.logits, axis=1), special.softmax(TEST.mc_logits, axis=2)
    inverse = np.linalg.inv(np.cov(TRAIN.hidden.T, bias=True))
    background = [mahalanobis(x, TRAIN.hidden.mean(0), inverse) ** 2 for x in TEST.hidden]
    densities = [
        stats.multivariate_normal(r.mean(0), np.cov(r.T)).pdf(TEST.hidden) for r in BY_CLASS
    ]
    neighbours = NearestNeighbors(n_neighbors=10).fit(normalize(TRAIN.hidden))
    return {
        "sr": 1 - plain.max(1),
        "smp": 1 - passes.mean(1).max(1),
        "pv": [np.mean([np.var(row[:, c]) for c in range(3)]) for row in passes],
        "bald": [
            stats.entropy(row.mean(0)) - np.mean([stats.entropy(p) for p in row]) for row in passes
        ],
        "md": slow_md(TEST.hidden),
        "ddu": -np.log(sum(densities)),
        "deepfool": [
            -min(
                (z.max() - z[k]) / np.linalg.norm(WEIGHTS[z.argmax()] - WEIGHTS[k])
                for k in range(3)
                if k != z.argmax()
            )
            for z in TEST.logits
        ],
        "entropy": stats.entropy(plain, axis=1),
        "energy": -special.logsumexp(TEST.logits, axis=1),
        "rmd": slow_md(TEST.hidden) - background,
        "knn": neighbours.kneighbors(normalize(TEST.hidden))[0][:, -1],
    }


@pytest.mark.parametrize(("name", "expected"), slow_versions().items(), ids=list(slow_versions()))
def test_score_agrees_with_the_obvious_version(name, expected):
    np.testing.assert_allclose(score(name), expected, rtol=1e-5, atol=1e-6)


def test_pnorm_worked_out_on_paper():
    # (4, 1, 1) centres to (2, −1, −1).
    rows = Outputs(logits=np.array([[4.0, 1, 1]]))
    assert Score.named("pnorm")().score(rows, {"p": np.array([2])}) == pytest.approx(-2 / 6**0.5)
    errors = VALIDATION.logits.argmax(1) != VALIDATION.labels
    assert rc_auc(errors, score("pnorm", VALIDATION)) <= rc_auc(errors, score("sr", VALIDATION))


def test_the_ensemble_predicts_from_the_mean_probability():
    pooled = pool_seeds([np.log([[0.99, 0.01]]), np.log([[0.2, 0.8]]), np.log([[0.16, 0.84]])])
    np.testing.assert_allclose(np.exp(pooled.logits), [[0.45, 0.55]])
    assert score("ensemble", pooled) == pytest.approx(0.45)


@pytest.mark.parametrize("aleatoric", ["sr", "deepfool"])
def test_huq_agrees_with_counting_ranks(aleatoric):
    a, e = score(aleatoric, VALIDATION), score("md", VALIDATION)
    errors = VALIDATION.logits.argmax(1) != VALIDATION.labels

    def slow(low, high, alpha):
        familiar = e <= np.quantile(e, low) if low else np.zeros(len(e), bool)
        return [
            (a[familiar if a[i] <= np.quantile(a, high) else ...] <= a[i]).sum()
            if familiar[i]
            else (1 - alpha) * (e <= e[i]).sum() + alpha * (a <= a[i]).sum()
            for i in range(len(a))
        ]

    grid = product(np.linspace(0, 0.2, 5), np.linspace(0.8, 1, 5), np.linspace(0, 1, 11))
    best = min(grid, key=lambda point: rc_auc(errors, slow(*point)))
    np.testing.assert_allclose(score("huq", VALIDATION, aleatoric=aleatoric), slow(*best))


def test_huq_scores_a_row_the_same_alone():
    alone = Outputs(logits=TEST.logits[7:8], hidden=TEST.hidden[7:8])
    assert score("huq", alone) == pytest.approx(score("huq")[7])


def test_ranks_rise_strictly_between_and_beyond_the_reference():
    values = np.array([-1e6, -5, 0, 1, 1.5, 2, 3, 4, 50, 1e9])
    ranks = interpolated_rank(values, np.array([1.0, 2, 2, 3]))
    assert (np.diff(ranks) > 0).all()
    assert list(ranks[[3, 5, 6]]) == [1, 3, 4]


@pytest.mark.parametrize("name", ["sr", "entropy"])
def test_very_confident_rows_are_not_tied(name):
    rows = Outputs(logits=np.array([[0, 18], [0, 40], [0, 41], [0, 200]], np.float32))
    assert (np.diff(score(name, rows)) < 0).all()


def test_softmax_response_takes_lists_and_refuses_nan():
    assert softmax_response([[0, 0], [0, np.log(3)]]) == pytest.approx([0.5, 0.25])
    with pytest.raises(ValueError):
        softmax_response([[0, np.nan]])


@pytest.mark.parametrize("estimator", [Mahalanobis, DDU])
@pytest.mark.parametrize("scale", [1e4, 1e-4])
def test_a_singular_covariance_ranks_alike_at_any_scale(estimator, scale):
    rng = np.random.default_rng(0)
    hidden, other = rng.normal(size=(12, 30)), rng.normal(size=(25, 30))
    hidden[:, 3] = 0.7
    labels = pd.Series(list("ab") * 5 + ["a", 3])
    plain, scaled = (estimator().fit(hidden * s, labels).score(other * s) for s in (1, scale))
    assert np.isfinite(plain).all()
    assert list(plain.argsort()) == list(scaled.argsort())


def with_idle_units(rows, scale, level, noise):
    """The rows at this scale, with two more units that hold a level and so much noise."""
    idle = level + noise * np.sin(rows.hidden[:, :2] * 7)
    return replace(rows, hidden=scale * np.hstack([rows.hidden, idle]))


SCALES = st.sampled_from([1e-6, 1e-2, 1, 1e3, 1e8])
LEVELS = st.sampled_from([0, 0.7, -40])


@pytest.mark.parametrize("name", ["md", "rmd", "ddu", "huq"])
@given(SCALES, LEVELS, st.sampled_from([0, 1e-30, 1e-16, 1e-14]))
def test_units_that_hold_only_rounding_noise_move_no_score(name, scale, level, noise):
    train, validation, test = (
        with_idle_units(rows, scale, level, noise) for rows in (TRAIN, VALIDATION, TEST)
    )
    scorer = Score.named(name)()
    found, expected = scorer.score(test, scorer.fit(train, validation)), score(name)
    np.testing.assert_allclose(found - found[0], expected - expected[0], atol=1e-3)


def test_the_last_bit_of_a_saturated_float32_unit_moves_no_distance():
    def saturated(rows):
        return with_idle_units(rows, 1, 1, 1e-7).hidden.astype(np.float32)

    found = Mahalanobis().fit(saturated(TRAIN), TRAIN.labels).score(saturated(TEST))
    np.testing.assert_allclose(found, slow_md(TEST.hidden), atol=1e-3)


@given(st.sampled_from([1e-2, 1, 1e3]), LEVELS, st.integers(-30, -5))
def test_the_gate_is_the_widened_gaussian_however_small_a_unit_is(scale, level, exponent):
    train, test = (with_idle_units(rows, scale, level, 10.0**exponent) for rows in (TRAIN, TEST))
    gate = Gate.fit(Signals(train), Signals(test))
    for label, whitening in enumerate(gate.state["whitenings"]):
        covariance = np.cov(train.hidden[train.labels == label].T) + NOISE**2 * np.eye(7)
        # The ridge of a constant unit, which is 1e-8 of the others' variance, is all that differs.
        variances = np.linalg.eigvalsh(whitening.T @ covariance @ whitening)
        np.testing.assert_allclose(variances[2 * (scale > 1) :], 1, rtol=1e-3)
    far = replace(test, hidden=test.hidden + 500 * scale * np.eye(7)[0])
    assert gate.novelty(Signals(far)).min() > 10


def test_estimators_take_a_pandas_column_of_vectors():
    found = (
        Mahalanobis().fit(pd.Series(list(TRAIN.hidden)), TRAIN.labels).score(TEST.hidden.tolist())
    )
    np.testing.assert_allclose(found, slow_md(TEST.hidden), rtol=1e-5)


def repeated(size, seed):
    """Six distinct rows, each copy off by the last bit or so, as a matrix product leaves it."""
    rng = np.random.default_rng(seed)
    kinds = rng.integers(6, size=size)
    rows = outputs(6, 3)[kinds]
    noise = 1 + 2.0**-52 * rng.integers(-1, 2, size=rows.hidden.shape)
    return kinds, replace(rows, hidden=rows.hidden * noise, labels=rng.integers(3, size=size))


@pytest.mark.parametrize("name", ["md", "rmd", "ddu", "knn", "huq"])
def test_rounding_noise_splits_no_tie(name):
    scorer, (kinds, rows) = Score.named(name)(), repeated(300, 0)
    state = scorer.fit(repeated(200, 1)[1] if name == "knn" else TRAIN, repeated(200, 2)[1])
    if name == "huq":
        state["mix"] = np.array([-np.inf, 1, 0.5])  # so that MD counts
    values = apply_score(scorer, state, rows)
    assert len(set(zip(kinds, values, strict=True))) == 6
    assert values.any() == (name != "knn")  # a row with ten copies in training is at distance 0


def test_rmd_ties_equal_rows_where_its_two_distances_nearly_cancel():
    scorer, (kinds, rows) = Score.named("rmd")(), repeated(300, 0)
    unrelated = replace(outputs(30_000, 4), labels=np.arange(30_000) // 15_000)
    values = apply_score(scorer, scorer.fit(unrelated, VALIDATION), rows)
    assert len(set(zip(kinds, values, strict=True))) == 6


def test_huq_reads_a_stored_reference_that_was_not_rounded():
    scorer = Score.named("huq")()
    distances = score("md", VALIDATION)
    state = scorer.fit(TRAIN, VALIDATION) | {"epistemic": distances}
    for row in np.argsort(distances)[:10]:  # each row in turn lies exactly on δ_min
        state["mix"] = np.array([distances[row], 1, 0])
        doubts = state["aleatoric"][distances <= distances[row]]
        assert scorer.score(VALIDATION, state)[row] == (doubts <= state["aleatoric"][row]).sum()
