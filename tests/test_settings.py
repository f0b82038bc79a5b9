import json
import subprocess
import sys

import numpy as np
import pytest

import spikegraph as sg
from spikegraph.settings import NAMES, PRESETS, SET_PRESETS, check_each, from_preset


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"steps": 0}, "steps must be greater than or equal to 1, not 0."),
        ({"steps": 2.5}, "steps must be a valid integer, not 2.5."),
        ({"emit": "all"}, "emit must be 'last' or 'count', not 'all'."),
        ({"hidden": [8, -1]}, "hidden must be greater than or equal to 1, not -1."),
        ({"hidden": ()}, "hidden must have at least 1 item, not ()."),
        ({"learning_rate": float("inf")}, "learning_rate must be a finite number, not inf."),
        ({"class_weights": (1, 0)}, "class_weights must be greater than 0, not 0."),
        ({"class_weights": "even"}, "class_weights must be 'none' or 'balanced' or be a valid tuple, not 'even'."),
        ({"windows": 1}, "The setting windows does not apply to nodes. It is for recordings."),
    ],
    ids=str,
)
def test_a_bad_value_gets_one_line_that_names_it(given, message):
    with pytest.raises(sg.InputError) as refused:
        from_preset("default", **given)
    assert str(refused.value) == message


def test_numpys_numbers_are_kept_as_pythons():
    settings = from_preset("default", hidden=np.array([8, 4]), steps=np.int64(2), beta=np.float32(0.5))
    assert json.loads(json.dumps(settings.flat())).items() >= {"hidden": [8, 4], "steps": 2, "beta": 0.5}.items()


@pytest.mark.parametrize(("kind", "lacked"), [("nodes", "readout"), ("graphs", "windows"), ("recordings", "steps")])
def test_a_preset_gives_all_the_settings_of_its_kind_and_a_model_has_no_other(kind, lacked):
    for name, preset in (SET_PRESETS.get(kind) or PRESETS).items():
        assert from_preset(name, kind).flat() == preset
        assert lacked in NAMES and not hasattr(from_preset(name, kind), lacked)


def test_a_setting_that_only_stored_models_need_is_not_offered():
    with pytest.raises(sg.InputError, match="Unknown setting 'keyed_by'"):
        check_each({"keyed_by": "row"})
    assert from_preset("default", keyed_by="row").changed({"epochs": 3}).inputs.keyed_by == "row"


def test_the_command_line_starts_without_pydantic_or_torch():
    program = "import sys, spikegraph.cli.training; sys.exit(len({'pydantic', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
