"""Tables as people save them, the native format, UMB and the command line."""

import json
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import openpyxl
import pandas
import polars
import pytest
import reference as exact

import fastdp
from fastdp import MDP, ModelError, archive, load, solve
from fastdp.cli import main

CASES, SAVED = Path(__file__).parents[2] / "shared" / "cases", Path(__file__).parent / "saved"
HEADER = "state,action,next_state,probability,reward"
ROWS = [
    ["é", "=wait", "é", 0.75, 1200.5],
    ["é", "=wait", "NA", 0.25, -2],
    ["NA", "=wait", "é", 1, 0],
    ["é", "sell", "end", 1, 3000],
]
CLEAN = "\n".join([HEADER, *(",".join(map(str, row)) for row in ROWS)]) + "\n"
VALUE = (0.75 * 1200.5 - 0.5) / (1 - 0.9 * 0.75 - 0.81 * 0.25)
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def file(tmp_path):
    def write(text, name="it's [1].csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def check(mdp):
    assert (mdp.states, mdp.actions) == (("NA", "end", "é"), ("=wait", "sell"))
    assert solve(mdp, discount=0.9).value("é") == pytest.approx(VALUE)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        SEMICOLONS,
        SEMICOLONS.replace("1200", "1.200").replace("3000", "3.000"),
        CLEAN.replace("3000", '"3,000"').replace("-2", "\u22122"),
        CLEAN.replace("0.75", "75%").replace("0.25", "1/4"),
        "Plan, second draft\n\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
        "sep=;\n" + SEMICOLONS,
        CLEAN.replace(HEADER, "STATE,Action, Next State ,Probability,Reward,Notes").replace("3000", '3000,"a\nb"'),
        CLEAN.replace("é,sell", "e\u0301,sell"),
    ],
)
def test_ordinary_ways_of_saving(file, text):
    check(load(file(text)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("3000", "3,000"), "row 5: there are more cells"),
        ("Title\n\n" + CLEAN.replace("0.25", "a quarter"), "row 5: the probability is 'a quarter'"),
        (CLEAN.replace("0.25", "0.2"), "row 2, state 'é', action '=wait': the probabilities sum to 0.95"),
        (CLEAN.replace("\nNA,", "\n,"), "row 4: the state is empty"),
        (CLEAN.replace("3000", ""), "row 5: the reward is empty"),
        (CLEAN.replace("=wait,NA", "=wait,na"), "row 3: .*spell them alike"),
        (SEMICOLONS.replace("0,25", "0.25"), "row 3: .*decimal mark"),
        (HEADER.replace(",", ";") + "\n0;0;0;1;1.500\n", "row 2: .*1.5 or 1500"),
        (CLEAN.replace("reward", "profit"), "no column is found for reward"),
        (HEADER + "\n", "no rows"),
    ],
)
def test_an_error_gives_the_row(file, text, message):
    with pytest.raises(ModelError, match=message):
        load(file(text))


def test_options(file):
    check(load(file(CLEAN.replace("reward", "profit")), columns={"reward": "Profit"}))
    check(load(file(CLEAN, encoding="latin-1"), encoding="latin-1"))
    with pytest.raises(ModelError, match="encoding="):
        load(file(CLEAN, encoding="latin-1"))
    mdp = load(file("state,action,next state,prob,cost,done\n1,4,,1,2,yes\n1,2,007,1,3,\n"))
    assert (mdp.states, mdp.minimize, solve(mdp).policy.tolist()) == ((1, "007"), True, [4, -1])


def test_frames_parquet_and_workbooks(tmp_path):
    frame = polars.DataFrame(ROWS, HEADER.split(","), orient="row")
    frame.write_parquet(tmp_path / "a.parquet")
    book = openpyxl.Workbook()
    book.active.append(["Notes only"])
    page = book.create_sheet("model")
    for row in [["Title"], [], HEADER.split(","), [], *ROWS]:
        page.append(row)
    for cell in page["B"]:
        cell.data_type = "s" if cell.value else "n"
    book.save(tmp_path / "a.xlsx")
    for mdp in (
        MDP.from_frame(frame),
        MDP.from_frame(pandas.DataFrame(ROWS, columns=frame.columns)),
        *map(load, tmp_path.iterdir()),
    ):
        check(mdp)


def test_a_shuffled_frame_is_its_table():
    for seed in range(50):
        table = exact.random_table(rng := np.random.default_rng(seed))
        rows = [
            (10 * s, a, 10 * to, p, r, done)
            for s, actions in enumerate(table)
            for a, one in enumerate(actions)
            for p, to, r, done in one
        ]
        if rows:
            frame = pandas.DataFrame(rows, columns=[*HEADER.split(","), "done"]).iloc[rng.permutation(len(rows))]
            solution, truth = (
                solve(MDP.from_frame(frame, discount=0.5)),
                exact.exact_optimum(exact.exact_pairs(table), 0.5),
            )
            assert (
                exact.distance(
                    solution.values,
                    [truth[state // 10 if solution.mdp.n_states > 1 or state else 0] for state in solution.mdp.states],
                )
                <= solution.error_bound
            )


def test_labels_that_differ_only_by_type_are_refused():
    columns = {"s": [0, 1], "action": [0, 0], "s'": ["1", "0"], "prob": [1, 1], "reward": [1, 2]}
    with pytest.raises(ModelError, match="spell them alike"):
        MDP.from_frame(columns, columns={"state": "s", "next_state": "s'"})
    frame = polars.DataFrame({"state": [(0, 1)], "action": [0], "next_state": [(0, 1)], "prob": [1], "reward": [1]})
    assert MDP.from_frame(frame.lazy()).states == ((0, 1),)


def sample():
    labels = [("a", 1), frozenset({2.5}), b"x", None]
    return MDP.from_function(
        lambda s, a: [(0.5, labels[(labels.index(s) + 1) % 4], 2, False), (0.5, s, -1, a == "stop")],
        ["go", "stop"],
        labels[0],
        discount=0.9,
    )


def answers(mdp):
    return {
        "solution": solve(mdp, logit_scale=1, keep_values=True),
        "horizon": fastdp.solve_horizon(mdp, 2),
        "average": fastdp.solve_average(mdp),
    }


def test_what_is_saved_comes_back(tmp_path):
    shared = MDP.from_pairs([1, 0, 0], [0, 1, 0], [[0.5, 0.5], [0, 1]], [1, -np.inf, 3], [1, 1, 0], discount=0.5)
    for mdp in (sample(), shared, fastdp.problems.grid_world(3)):
        for answer in (*answers(mdp).values(), fastdp.reach_probability(mdp, [mdp.states[1]])):
            answer.save(tmp_path / "a")
            back = load(tmp_path / "a")
            assert (
                back.columns() == answer.columns()
                and back.error_bound == answer.error_bound
                and back.mdp.to_table() == mdp.to_table()
            )
        assert (back.q_values() == answer.q_values()).all()
    shared.save(tmp_path / "a")
    assert solve(load(tmp_path / "a", 0).replace(rewards=[5, -np.inf, 6])).values.tolist() == [6, 5]


@pytest.mark.parametrize("kind", ["model", "solution", "horizon", "average"])
def test_version_1_still_opens(kind):
    item = load(SAVED / f"v1-{kind}.npz")
    mdp = getattr(item, "mdp", item)
    assert (mdp.states, mdp.actions, mdp.to_table()) == (sample().states, sample().actions, sample().to_table())
    assert kind == "model" or item.value(b"x") == pytest.approx(answers(mdp)[kind].value(b"x"))


def test_a_bad_file_is_refused_and_a_failed_save_loses_nothing(tmp_path, monkeypatch):
    path, whole = tmp_path / "a.npz", (SAVED / "v1-model.npz").read_bytes()
    header, arrays = archive.read(SAVED / "v1-model.npz")
    for spoil, message in (
        (lambda: path.write_bytes(whole[:-40]), "cut off"),
        (lambda: archive.write(path, header | {"version": 99}, arrays), "upgrade"),
        (lambda: archive.write(path, header, arrays | {"rows.successors": arrays["rows.successors"] + 9}), "damaged"),
        (lambda: np.savez(path, a=[1]), "not saved by fastdp"),
    ):
        spoil()
        with pytest.raises(ModelError, match=message):
            load(path)
    path.write_bytes(whole)
    with pytest.raises(ModelError, match="cannot be saved"):
        MDP.from_function(lambda s, a: [], [], object()).save(path)
    monkeypatch.setattr(np, "savez", lambda file, **_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        sample().save(path)
    assert path.read_bytes() == whole and list(tmp_path.iterdir()) == [path]


NEEDS_UMB = pytest.mark.skipif(sys.version_info < (3, 12), reason="umbi needs Python 3.12")


@NEEDS_UMB
def test_umb_round_trip(file, tmp_path):
    load(file(CLEAN)).save(tmp_path / "a.umb")
    assert solve(load(tmp_path / "a.umb", 0.9)).value(2) == pytest.approx(VALUE)
    umbi = pytest.importorskip("umbi")
    theirs = umbi.umb.read(tmp_path / "a.umb", strict=True)
    system = theirs.index.transition_system
    system.branch_probability_type = umbi.binary.SizedType(umbi.datatypes.NumericPrimitiveType.RATIONAL, 128)
    theirs.branch_to_probability = [Fraction(one).limit_denominator() for one in theirs.branch_to_probability]
    umbi.umb.write(theirs, tmp_path / "b.umb")
    assert solve(load(tmp_path / "b.umb", 0.9)).value(2) == pytest.approx(VALUE)


def test_slips_in_a_workbook(tmp_path):
    table = {"State": ["a spare", "a spare"], "Action": "wait", "Next state": "a spare", "Probability": 0.5}
    frame = pandas.DataFrame(table | {"Cost (EUR)": 3.0})
    frame.to_excel(path := tmp_path / "plan.xlsx")
    solution = solve(load(path, 0.5))
    assert solution.mdp.minimize and solution.value("a spare") == pytest.approx(6)
    with pytest.raises(ModelError, match="another name"):
        solution.save(path)
    for _ in range(2):
        solution.save(tmp_path / "policy.xlsx")
    policy = pandas.read_excel(tmp_path / "policy.xlsx", index_col="state").action
    assert fastdp.evaluate(load(path, 0.5), policy).value("a spare") == pytest.approx(6)
    frame.loc[1, "Next state"] = "a spares"
    with pytest.warns(UserWarning, match="'a spares' has no rows"):
        MDP.from_frame(frame)
    with pytest.raises(ModelError, match='"cost": "your header"'):
        MDP.from_frame(frame.rename(columns={"Cost (EUR)": "Outlay"}))


@pytest.mark.skipif(not CASES.exists(), reason="the outside cases are not beside this checkout")
def test_published_files():
    assert solve(load(CASES / "tables/riverswim_mdp.csv", 0.99)).value(0) == pytest.approx(56687.648917, abs=2e-6)
    assert solve(load(CASES / "tables/machine_replacement_mdp.csv", 0.9)).value(0) == pytest.approx(-5.338297, abs=2e-6)


@NEEDS_UMB
@pytest.mark.skipif(not CASES.exists(), reason="the outside cases are not beside this checkout")
def test_published_umb():
    for minimize, time in ((True, 102.25), (False, 365)):
        mdp = load(CASES / "verification/firewire_abst_delay36.umb", reward="time", minimize=minimize)
        assert solve(mdp, until="done").values[mdp.sets["initial"]] == pytest.approx([time])


@pytest.mark.parametrize(
    ("options", "value"),
    [
        ("--discount 0.9", VALUE),
        ("", "inf"),
        ("--reach end", 1),
        ("--reach end --minimize", 0),
        ("--horizon 1", 3000),
        ("--average", 719.9),
        ("--until NA", 3599.5),
    ],
)
def test_the_command_solves_every_criterion(file, capsys, options, value):
    assert main(["solve", str(file(CLEAN)), *options.split()]) == 0 and "error bound" in capsys.readouterr().out
    assert main(["solve", str(file(CLEAN)), "--json", *options.split()]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found.get("value", found.get("gain"))[found["state"].index("é")] == pytest.approx(value)


def test_the_command_keeps_labels_as_text(file, tmp_path, capsys):
    path = str(file(CLEAN))
    for name in ("out.csv", "out.xlsx", "out.npz"):
        assert main(["solve", path, "--discount", "0.9", "--out", str(tmp_path / name)]) == 0
    cell = openpyxl.load_workbook(tmp_path / "out.xlsx").active["C2"]
    assert (cell.value, cell.data_type) == ("=wait", "s") and ",'=wait" in (tmp_path / "out.csv").read_text("utf-8")
    assert main(["info", path]) == main(["info", str(tmp_path / "out.npz")]) == 0
    assert main(["solve", path, "--out", path]) == main(["info", path + "x"]) == 2
    assert main(["solve", path, "--discount", "0.9", "--tol", "1e-30"]) == 1


def test_an_answer_replaces_only_an_answer(tmp_path):
    (path := tmp_path / "model.csv").write_text(text := "state,action,next_state,probability,reward\n0,0,0,1,1\n")
    mdp = fastdp.load(path, 0.5)
    with pytest.raises(ModelError, match="something other than an answer"):
        fastdp.solve(mdp).save(path)
    assert path.read_text() == text
    for answer in fastdp.solve_average(mdp), fastdp.solve_horizon(mdp, 2), fastdp.solve(mdp), fastdp.solve(mdp):
        answer.save(tmp_path / "answer.tsv")
