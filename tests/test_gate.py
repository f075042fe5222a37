import numpy as np
import pytest

from adaptevo_evolve.core.cases import Case, CaseInput
from adaptevo_evolve.search.gate import Gate, Pair, smallest_provable_gain
from adaptevo_evolve.search.sequential import boundaries, look_sizes
from benchmarks import gates


def panel(count, label=lambda n: "ab"[n % 2], group=lambda n: ""):
    return [Case(CaseInput("", str(n)), label(n), group=group(n)) for n in range(count)]


def verdict(cases, before, after, weight=lambda n: 1.0, rollouts=1, gate=None, **options):
    def observe(some, index):
        return [
            Pair(c, weight(n), before(n), after(n), bool(before(n)), bool(after(n))) for c in some for n in [int(c.id)]
        ]

    return (gate or Gate(0.05, 16, rollouts)).test(cases, observe, **options)


def test_error_rates_in_simulation():
    found = gates.knowledge_gate(range(2000, 2200))
    assert found["useless"]["accepted"] <= 0.05
    assert found["six useless in turn"]["accepted"] <= 0.05
    assert found["+8 points"]["accepted"] >= 0.85
    assert found["-5 points"]["share_of_panel"] <= 1 / 3


def test_boundaries_spend_exactly_alpha():
    sizes = look_sizes(400, 16)
    steps = np.random.default_rng(0).normal(size=(200_000, len(sizes))) * np.sqrt(np.diff([0, *sizes]))
    crossed = (steps.cumsum(1) / np.sqrt(sizes) >= boundaries(tuple(sizes), 0.025)).any(1)
    assert crossed.mean() == pytest.approx(0.025, abs=0.002)


def test_a_large_gain_is_accepted_early_with_the_cases_it_fixed():
    found = verdict(panel(400), lambda n: n % 4 == 0, lambda n: True)
    assert found.status == "accepted"
    assert len(found.evidence.pairs) <= 32
    assert {int(pair.case.id) % 4 for pair in found.evidence.moved(1)} == {1, 2, 3}


def test_a_small_gain_says_how_many_cases_would_settle_it():
    def small(cases):
        return verdict(panel(cases), lambda n: n % 25 > 0, lambda n: True)

    found = small(75)
    assert found.status == "not enough evidence"
    assert small(75 + found.more_cases).status == "accepted"


def test_a_gain_made_by_abandoning_a_rare_label_is_refused():
    cases = panel(200, lambda n: "rare" if n >= 190 else "common")
    found = verdict(cases, lambda n: n >= 190 or n % 5 == 0, lambda n: n < 190)
    assert (found.status, "abandoning 'rare'" in found.reason) == ("rejected", True)


def test_a_candidate_cannot_win_by_leaving_hard_cases_unscored():
    assert verdict(panel(200), lambda n: n % 2, lambda n: 1 if n % 2 else None).status == "rejected"
    assert verdict(panel(200), lambda n: n % 3 > 0, lambda n: None if n % 3 == 1 else 1).status != "accepted"


def test_repeated_rollouts_and_groups_are_not_more_cases():
    assert verdict(panel(20), lambda n: n > 3, lambda n: True, rollouts=4).status == "not enough evidence"
    assert verdict(panel(60, group=lambda n: f"g{n // 10}"), lambda n: n >= 30, lambda n: True).status != "accepted"


def test_gains_on_doubtful_references_do_not_outweigh_losses_on_sure_ones():
    before, after = (lambda n: n % 10 > 3), (lambda n: n % 10 < 9)
    assert verdict(panel(200), before, after).status == "accepted"
    assert verdict(panel(200), before, after, weight=lambda n: 0.1 if n % 10 <= 3 else 1).status == "rejected"


def test_failed_candidates_raise_the_bar_and_accepted_ones_do_not():
    gate = Gate(0.05, 16, 1)
    verdict(panel(64), lambda n: False, lambda n: True, gate=gate)
    assert gate.alpha_left == 0.05
    verdict(panel(64), lambda n: True, lambda n: True, gate=gate)
    assert gate.alpha_left == 0.025


def test_no_gain_under_the_stated_smallest_is_accepted():
    fixed = round(smallest_provable_gain(100, 0.05) * 100)
    statuses = [
        verdict(panel(100), lambda n, count=count: n >= count, lambda n: True, rollouts=4, last=True).status
        for count in (fixed - 1, fixed + 1)
    ]
    assert statuses == ["not enough evidence", "accepted"]


def test_under_a_budget_the_gate_plans_for_the_cases_it_can_afford():
    def tested(**options):
        return verdict(panel(400), lambda n: n % 8 > 0, lambda n: True, rollouts=4, **options)

    short = tested(affordable=56, last=True)
    assert (short.status, len(short.evidence.pairs) <= 56) == ("accepted", True)
    assert len(tested().evidence.pairs) > 56


def test_the_rubric_gate_in_simulation():
    found = {kind: row["accepted"] for kind, row in gates.rubric_gate(range(2000, 2060)).items()}
    assert found.pop("closes a blind spot") >= 0.85
    assert max(found.values()) <= 0.05
