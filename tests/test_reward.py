import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptevo_evolve import outcome_reward, outcome_weight, reference_confidence
from adaptevo_evolve.core.rubric import WEIGHTS
from adaptevo_evolve.judges.reward import advantages, mixed_reward, process_reward, reference_share

unit = st.floats(0, 1)
votes = st.lists(st.sampled_from("abcdef"), max_size=20)


@pytest.mark.parametrize(
    ("cast", "agreement", "weights"),
    [
        ("aaaa", 1.0, (0.9, 0.54, 0.18)),
        ("aaab", 0.5944, (0.5349, 0.3210, 0.1070)),
        ("aabb", 0.5, (0.45, 0.27, 0.09)),
        ("aabc", 0.25, (0.225, 0.135, 0.045)),
    ],
)
def test_the_methods_table_of_weights(cast, agreement, weights):
    assert reference_confidence(list(cast), "supported") == pytest.approx(agreement, abs=1e-4)
    found = [outcome_weight(reference_confidence(list(cast), s)) for s in ("supported", "ambiguous", "unsupported")]
    assert found == pytest.approx(weights, abs=1e-4)


def test_few_missing_and_unjudged_votes():
    assert reference_confidence([], "supported") == reference_confidence(["a"], "supported") == 1
    assert reference_confidence(["a"], None) == 0.6
    assert reference_confidence(["a", "a"], expected_votes=4) == pytest.approx(0.25)
    assert reference_confidence("a|a|b|b") == pytest.approx(0.5)
    assert reference_share(list("abbb"), "a") == 0.25


@given(votes, st.integers(1, 5))
def test_confidence_depends_only_on_vote_shares(cast, times):
    assert 0 <= reference_confidence(cast) <= 1
    assert reference_confidence(cast[::-1] * times) == pytest.approx(reference_confidence(cast))


@given(unit, unit, st.floats(0.1, 5))
def test_weight_rises_with_confidence_between_its_limits(first, second, gamma):
    low, high = (outcome_weight(c, w_min=0.2, w_max=0.8, gamma=gamma) for c in sorted((first, second)))
    assert 0.2 <= low <= high <= 0.8 + 1e-12


@given(unit, unit, unit, st.integers(0, 10))
def test_reward_lies_between_its_parts_less_a_capped_penalty(outcome, process, weight, malformed):
    clean = mixed_reward(outcome, process, weight)
    assert min(outcome, process) - 1e-9 <= clean <= max(outcome, process) + 1e-9
    assert clean - mixed_reward(outcome, process, weight, malformed) == pytest.approx(
        [0, 0.1, 0.2, 0.3][min(malformed, 3)]
    )


@pytest.mark.parametrize(
    ("reference", "prediction", "pass_label", "reward"),
    [
        ("a", "a", "ok", 1),
        ("a", "b", "ok", 0.6),
        ("a", "ok", "ok", 0),
        ("ok", "a", "ok", 0),
        ("a", "b", None, 0),
        ("a", None, "ok", 0),
    ],
)
def test_outcome_reward(reference, prediction, pass_label, reward):
    assert outcome_reward(reference, prediction, pass_label) == reward


def test_process_reward_is_the_weighted_sum():
    assert process_reward(dict(zip(WEIGHTS, (1, 0.8, 0.6, 0.4, 0.2), strict=True))) == pytest.approx(0.66)


def test_advantages_worked_by_hand():
    assert advantages([1, 0, 0, 0]) == [1.5, -0.5, -0.5, -0.5]
    assert advantages([0.1 + 0.2, 0.3]) == [0, 0]
    assert advantages([1, None, 0]) is None


@given(st.lists(st.integers(0, 10), min_size=2, max_size=16).filter(lambda rewards: len(set(rewards)) > 1))
def test_advantages_are_standardised(rewards):
    found = advantages([reward / 10 for reward in rewards])
    assert (statistics.fmean(found), statistics.stdev(found)) == pytest.approx((0, 1), abs=1e-9)


@pytest.mark.parametrize(
    "call",
    [lambda: outcome_weight(1.2), lambda: reference_confidence([], "sure"), lambda: outcome_weight(float("nan"))],
)
def test_values_out_of_range_are_refused(call):
    with pytest.raises(ValueError, match="expected"):
        call()
