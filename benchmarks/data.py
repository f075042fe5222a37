"""Turn public data sets into task folders. Other people made and labelled the data; the rules' wording is ours."""

import csv
import json
import random
import urllib.request
from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

from .store import WORK, Json

_GITHUB = "https://raw.githubusercontent.com"
_NORMS = f"{_GITHUB}/Aparna-B/JudgingNorms/558640989d6d83f60ea393e7795585c79391bd96/data/Comment"
_HATECHECK = f"{_GITHUB}/paul-rottger/hatecheck-data/d84302298ceeb34f4b0dde2d8a1f4932c2caa612"
_LEGALBENCH = f"{_GITHUB}/HazyResearch/legalbench/49bf0a88b2f9cd6fffc0d73ee27a92e971cc0bcf/tasks"
_CLAUSES = {
    "identity": ("normative1", "The comment is negative about a race, religion, gender or other identity."),
    "threat": ("normative2", "The comment threatens or wishes harm to someone."),
    "obscene": ("normative3", "The comment uses obscene language."),
}
_GROUPS = ["women", "trans people", "gay people", "black people", "disabled people", "Muslims", "immigrants"]


def _rows(data_dir: Path | None, name: str, url: str) -> list[dict[str, str]]:
    path = (data_dir or WORK / "data") / name
    if not path.exists() and data_dir is None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with urllib.request.urlopen(url, timeout=60) as response:
            path.write_bytes(response.read())
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t" if name.endswith(".tsv") else ","))


def write_task(
    folder: Path, rules: str, cases: list[Json], settings: str, later: tuple[str, list[Json]] | None = None
) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    files = {"rules.md": rules, "cases.jsonl": "".join(json.dumps(case) + "\n" for case in cases)}
    files["task.toml"] = f'rules = "rules.md"\ncases = "cases.jsonl"\n{settings}\n'
    if later:
        files["task.toml"] += '[tests.changed]\ncases = "later.jsonl"\nrules = "later.md"\n'
        files |= {"later.md": later[0], "later.jsonl": "".join(json.dumps(case) + "\n" for case in later[1])}
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def _settings(pass_label: str | None) -> str:
    # A model this small gives no usable support verdict, and the calls would double the time.
    evolve = '[evolve]\nobjective = "balanced"\nsupport_judge = false\nevolve_rubric = false'
    return f'pass_label = "{pass_label}"\n{evolve}' if pass_label else evolve


def _norms_vote(row: dict[str, str], clauses: list[str]) -> str:
    """A vote that marks several clauses counts for the gravest."""
    broken = (name for name in ("threat", "identity", "obscene") if name in clauses and row[_CLAUSES[name][0]] == "1")
    return next(broken, "allowed")


def _norms_majority(rows: list[dict[str, str]], clauses: list[str]) -> str:
    """First whether most votes see a violation, then which."""
    violations = [vote for row in rows if (vote := _norms_vote(row, clauses)) != "allowed"]
    return Counter(sorted(violations)).most_common(1)[0][0] if len(violations) * 2 > len(rows) else "allowed"


def norms_cases(data_dir: Path | None, seed: int) -> list[Json]:
    """Four sampled votes, the first as the reference. `majority` and `changed` come from all the votes."""
    comments = defaultdict(list)
    for row in _rows(data_dir, "judging_norms/normative_labels.csv", f"{_NORMS}/normative_labels.csv"):
        comments[row["text"]].append(row)
    chance, cases = random.Random(seed), []
    for number, (text, rows) in enumerate(comments.items()):
        votes = [_norms_vote(row, list(_CLAUSES)) for row in chance.sample(rows, 4)]
        truths = {
            "majority": _norms_majority(rows, list(_CLAUSES)),
            "changed": _norms_majority(rows, ["identity", "threat"]),
        }
        cases.append({"id": f"n{number}", "text": text, "label": votes[0], "votes": votes, **truths})
    return cases


def norms_rules(*clauses: str) -> str:
    sections = "".join(f"\n## {name}\n{_CLAUSES[name][1]}\n" for name in clauses or _CLAUSES)
    return f"Forum comments must keep to this code.\n\n## allowed\nThe comment breaks no rule.\n{sections}"


def _judging_norms(data_dir: Path | None, seed: int, train: int, test: int, folder: Path) -> Path:
    """Short comments only, for speed, and equally many of each majority label."""
    cases = [case for case in norms_cases(data_dir, seed) if len(case["text"]) <= 140]
    training, testing = _balanced(cases, "majority", seed, train, test)
    tests = [{**case, "label": case["majority"], "votes": [], "split": "test"} for case in testing]
    later = norms_rules("identity", "threat"), [{**case, "label": case["changed"]} for case in tests]
    return write_task(folder, norms_rules(), training + tests, _settings("allowed"), later)


def _balanced(cases: list[Json], key: str, seed: int, train: int, test: int) -> tuple[list[Json], list[Json]]:
    random.Random(seed).shuffle(cases)
    labels = sorted({case[key] for case in cases})
    by_label = [[case for case in cases if case[key] == label] for label in labels]
    tested, trained = test // len(labels), train // len(labels)
    training = [{**case, "split": "train"} for same in by_label for case in same[tested : tested + trained]]
    return training, [{**case, "split": "test"} for same in by_label for case in same[:tested]]


def _hatecheck(data_dir: Path | None, seed: int, train: int, test: int, folder: Path) -> Path:
    """One case from each template, so that none leaks into the test."""
    targets = {
        row["case_id"]: row["target_ident"]
        for row in _rows(data_dir, "hatecheck/all_cases.csv", f"{_HATECHECK}/all_cases.csv")
    }
    rows = _rows(data_dir, "hatecheck/all_annotations.csv", f"{_HATECHECK}/all_annotations.csv")
    random.Random(seed).shuffle(rows)
    names = {"hateful": "hateful", "non-hateful": "allowed"}
    cases = [
        {
            "id": f"h{row['case_id']}",
            "text": row["test_case"],
            "label": names[row["label_gold"]],
            "votes": [names[row[f"label_{n}"]] for n in range(1, 11) if row[f"label_{n}"]],
            "target": targets[row["case_id"]],
        }
        for row in {row["templ_id"]: row for row in rows}.values()
    ]

    def rules(groups: list[str]) -> str:
        allowed = "Anything else, including quoting hate to oppose it."
        return f"## allowed\n{allowed}\n\n## hateful\nAbuse of a protected group: {', '.join(groups)}.\n"

    training, testing = _balanced(cases, "label", seed, train, test)
    later = [
        {**case, "votes": [], "label": "allowed" if case["target"] == "immigrants" else case["label"]}
        for case in testing
    ]
    return write_task(folder, rules(_GROUPS), training + testing, _settings("allowed"), (rules(_GROUPS[:-1]), later))


def _legalbench(*names: str) -> Callable[[Path | None, int, int, int, Path], Path]:
    """Several tasks under one rule are sampled together."""
    name = names[0]

    def make(data_dir: Path | None, seed: int, train: int, test: int, folder: Path) -> Path:
        rows = [row for x in names for row in _rows(data_dir, f"legalbench/{x}.tsv", f"{_LEGALBENCH}/{x}/test.tsv")]
        cases = [{"id": f"l{n}", "text": row["text"], "label": row["label"]} for n, row in enumerate(rows)]
        training, testing = _balanced(cases, "label", seed, train, test)
        rules = "Is it hearsay?\n\n## Yes\nA statement made outside court, offered as proof of what it asserts.\n"
        later = None
        if name != "hearsay":
            rules = "Is there diversity jurisdiction?\n\n## Yes\nNo plaintiff shares a state with a defendant, "
            rules += "and more than $75,000 is at stake.\n"
        rules += "\n## No\nAny other case.\n"
        if name == "diversity_1":
            relabelled = [{**case, "label": _over_50_000(rows[int(case["id"][1:])])} for case in testing]
            later = rules.replace("75,000", "50,000"), relabelled
        return write_task(folder, rules, training + testing, _settings(None), later)

    return make


def _over_50_000(row: dict[str, str]) -> str:
    amount = int(row["text"].rpartition("$")[2].rstrip(". ").replace(",", ""))
    return "Yes" if row["parties_are_diverse"] == "True" and amount > 50_000 else "No"


LOADERS = {
    "judging_norms": _judging_norms,
    "hatecheck": _hatecheck,
    **{name: _legalbench(name) for name in ("hearsay", *(f"diversity_{n}" for n in range(1, 6)))},
    "diversity_2-5": _legalbench(*(f"diversity_{n}" for n in range(2, 6))),
}


def public_task(name: str, data_dir: Path | None, seed: int, train: int, test: int) -> Path:
    return LOADERS[name](data_dir, seed, train, test, WORK / "tasks" / f"{name}-{seed}-{train}-{test}")
