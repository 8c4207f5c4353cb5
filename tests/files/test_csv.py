"""Tables as spreadsheets and Windows save them give the clean file's result, or name the cause."""

import pytest

import symtrail
from symtrail import files

CLEAN = """episode,step,obs_0,obs_1,action,reward,terminated
a,0,0.5,1,0,1.25,False
a,1,-1.5,2,1,0,True
a,2,2.5,3,,,
b,0,0.5,1,1,-0.75,False
b,1,1234.5,2,,,
"""
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)


def ingest(client, tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "log.csv").write_bytes(text.encode(encoding))
    return files.ingest(client, tmp_path / "log.csv", "file", **options)


SAME = {
    "semicolons and decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "a byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "upper case": CLEAN.upper(),
    "flags as numbers": CLEAN.replace("True", "1").replace("False", "0"),
    "German flags": EUROPEAN.replace("True", "WAHR").replace("False", "FALSCH"),
    "blank rows": "\n" + CLEAN.replace("\nb,0", "\n\n,,,,,,\nb,0") + "\n\n",
    "a title": "Run 3: action, and its results\n\n" + CLEAN,
    "Excel's separator line": "sep=;\n" + EUROPEAN,
    "spaces": CLEAN.replace(",", " , "),
    "quoted decimal commas": "".join(f'"{line}"\n' for line in EUROPEAN.split()).replace(
        ";", '","'
    ),
    "other names": "Episode ID,t,State 0,State 1,Actions,Rewards,is_terminal\n" + BODY,
    "an index and a note": "".join(f"{i},{line},é\n" for i, line in enumerate(CLEAN.split())),
    "no trailing blanks": CLEAN.replace(",,,\n", "\n"),
    "two files joined": CLEAN.replace("\nb,0", f"\n{HEADER}\nb,0"),
    "thousands": EUROPEAN.replace("1234,5", "1.234,5"),
    "a real minus": CLEAN.replace("-", "−"),
    "the flag on the closing row": CLEAN.replace("True", "").replace("3,,,", "3,,,True"),
}


@pytest.mark.parametrize("variant", SAME)
def test_the_clean_files_result(embedded, tmp_path, variant):
    keys = ingest(embedded, tmp_path, CLEAN).detector.keys()
    assert keys.observations.tolist() == [[0.5, 1], [-1.5, 2], [0.5, 1]]
    # The digest covers observations, actions, rewards and endings.
    assert ingest(embedded, tmp_path, SAME[variant]).repeated_steps == 3


def test_windows_1252_outside_the_numbers(embedded, tmp_path):
    assert ingest(embedded, tmp_path, "Résumé\n" + CLEAN, "cp1252").steps == 3


REFUSED = {
    "line 3, column 'reward': 'n/a' is not a number": CLEAN.replace("1,0,True", "1,n/a,True"),
    "rewards at line 3: got nan": CLEAN.replace("1,0,True", "1,,True"),
    "observations at line 4: got inf": CLEAN.replace("2.5", "inf"),
    "actions at line 5: got 1.5": CLEAN.replace("1,-0.75", "1.5,-0.75"),
    "'maybe' is neither true nor false": CLEAN.replace("True", "maybe"),
    "line 2 has 9 cells": CLEAN.replace("0.5,1,0,1.25", "0,5,1,0,1,25"),
    "line 5: the episode ends without its last observation": CLEAN.rsplit("b,1", 1)[0],
    "line 2: the next row is not the next step": CLEAN.replace("a,1,", "a,5,"),
    "episode a goes on after other episodes": CLEAN + "a,0,1,1,0,0,True\n",
    "'done' column doesn't say": CLEAN.replace("terminated", "done"),
    "no terminated column": CLEAN.replace("terminated", "finished"),
    "no reward column": CLEAN.replace("reward", "payoff"),
    "more than one column is the action": CLEAN.replace("step", "Action"),
    "'-1,5' has a ',', but the decimal mark is '.'": EUROPEAN.replace("0,5", "0.5", 1),
    "line 2: '1.250' could hold .* --decimal": "obs;action;reward;terminated\n0;0;1.250;1\n",
    "line 2: '1,250' could hold .* --decimal": "obs;action;reward;terminated\n0;0;1,250;1\n",
    "line 2: the next observation is not the next row's": (
        "obs,action,reward,next_obs,terminated\n0,0,0,1,0\n2,0,0,3,1\n"
    ),
    "holds no steps": HEADER,
    "is a header": "",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_cause_and_stores_nothing(embedded, tmp_path, message):
    with pytest.raises(symtrail.InvalidInputError, match=message):
        ingest(embedded, tmp_path, REFUSED[message])
    assert embedded.detectors() == []


def test_utf_16_is_named(embedded, tmp_path):
    with pytest.raises(symtrail.InvalidInputError, match="UTF-16"):
        ingest(embedded, tmp_path, CLEAN, "utf-16")


@pytest.mark.parametrize(("decimal", "value"), [(",", 1.25), (".", 1250)])
def test_the_decimal_option_settles_it(embedded, tmp_path, decimal, value):
    added = ingest(
        embedded, tmp_path, "obs;action;reward;terminated\n1,250;0;0;1\n", decimal=decimal
    )
    assert added.detector.keys().observations.ravel().tolist() == [value]


def test_features_are_in_the_order_of_their_numbers(embedded, tmp_path):
    text = "obs_10,obs_2,action,reward,terminated\n10,2,0,0,1\n"
    assert ingest(embedded, tmp_path, text).detector.keys().observations.tolist() == [[2, 10]]
