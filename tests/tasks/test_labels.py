"""Labels that might not be classes are refused until the user says what they are."""

import json

import pandas as pd
import pytest
from data_helpers import content, remedies
from helpers import tables

from gcnii_dgl import InputError, fit, load_graph


def labels(values, **options):
    nodes = pd.DataFrame({"id": range(len(values)), "label": values})
    return content(load_graph(pd.DataFrame([[0, 1]]), nodes=nodes, **options))[1]


@pytest.mark.parametrize(
    "mark", ["-1", "-999", "999", "unknown", "Unlabeled", "None", "?", "<unk>"]
)
def test_a_mark_is_no_label_or_a_class_as_the_user_says(mark):
    typed = ["1", "2", mark, "1"]
    unlabelled, a_class = remedies(lambda: labels(typed), "a class or no label")
    assert labels(typed, **unlabelled) == ["1", "2", None, "1"]
    assert labels(typed, **a_class) == typed


def test_naming_one_mark_does_not_make_classes_of_the_others():
    typed = ["a", "b", "NA", "Unknown"]
    unlabelled, a_class = remedies(lambda: labels(typed, unlabelled="unknown"), "'NA'")
    assert labels(typed, **unlabelled) == ["a", "b", None, None]
    assert labels(typed, **a_class) == ["a", "b", "NA", None]


@pytest.mark.parametrize(
    "typed", ["-1 1 1", "-2 -1 0 1", "+ - +", "NA EU EU", "C C++ C#", "A A+ A- a"]
)
def test_labels_with_one_reading(typed):
    assert labels(typed.split()) == typed.split()


def test_the_command_takes_several_marks_and_the_model_remembers_them(gcnii, tmp_path):
    edges, nodes = tables()
    nodes.loc[:9, "label"], nodes.loc[10:19, "label"] = "-1", "later"
    for name, table in {"edges": edges, "nodes": nodes}.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    files = tmp_path / "edges.csv", "--nodes", tmp_path / "nodes.csv"
    marks = "--unlabelled", "-1", "--unlabelled", "later"
    assert gcnii("train", *files, *marks, "--epochs", 2, "--out", tmp_path / "run")[0] == 0
    figures = json.loads(
        gcnii("evaluate", tmp_path / "run", *files, "--subset", "all", "--json")[1]
    )
    assert (figures["nodes"], sorted(figures["classes"])) == (100, ["blue", "green", "red"])


def test_in_new_data_a_mark_that_is_no_class_of_the_model_is_a_gap():
    edges, nodes = tables()
    model = fit(load_graph(edges, nodes=nodes), layers=1, epochs=1).model
    graph = load_graph(edges, nodes=nodes.replace({"label": {"red": "unknown"}}), like=model)
    assert (graph.ndata["label"] < 0).sum() == 40


@pytest.mark.parametrize(
    "typed",
    [["0.11", "0.52", "1.7", "0.11"], ["1", "1,5", "2"], [str(n // 3 * 9) for n in range(120)]],
)
def test_measurements_are_classes_only_if_the_user_says_so(typed):
    suggested = remedies(lambda: labels(typed), "look like measurements")
    assert {"task": "classification"} in suggested
    assert labels(typed, task="classification") == typed


def test_a_display_name_is_no_label(load):
    nodes = "Id,Label,party\n1,Ann,x\n2,Bo,x\n3,Cy,y\n"
    options = remedies(lambda: load("1,2\n", nodes), "names and not classes")[0]
    assert content(load("1,2\n", nodes, **options))[1] == ["x", "x", "y"]
    names = [f"Person {n}" for n in range(30)]
    options = remedies(lambda: labels(names), "30 values for 30 nodes")[-1]
    assert labels(names, **options) == names


@pytest.mark.parametrize(
    "slip", ["stay.", "\uff53\uff54\uff41\uff59", "STAY", "stay\u200b", "'stay'"]
)
def test_labels_that_differ_as_slips_do_are_refused(slip):
    with pytest.raises(InputError, match="differ only in"):
        labels(["stay", "go", slip])


def test_one_hot_cells_are_one_label_and_zeros_none():
    typed = ["1,0,0", "0,0,1", "0,0,0", ""]
    assert (
        labels(typed) == labels([[1, 0, 0], [0, 0, 1], [0, 0, 0], None]) == ["0", "2", None, None]
    )
