import pytest

from mostgan import Edit, EditError
from mostgan.core.look import Look

LOOK = Look({2: Edit(yaw=10), 0: Edit(expression={"smile": 1}, look_at_camera=True)}, others=Edit(light_fill=0.5))


def test_look_round_trips_through_a_file(tmp_path):
    LOOK.save(tmp_path / "look.json")
    assert Look.load(tmp_path / "look.json") == LOOK


def test_other_faces_take_the_default_edit():
    assert LOOK.resolve_edits(4) == {**LOOK.faces, 1: LOOK.others, 3: LOOK.others}


def test_single_edit_applies_to_the_given_face():
    assert Look.from_json('{"yaw": 5}', face=1) == Look({1: Edit(yaw=5)})
    assert Look.from_json('{"yaw": 5}', face=None) == Look(others=Edit(yaw=5))


def test_look_is_not_accepted_as_a_single_edit():
    with pytest.raises(EditError, match="an edit per face"):
        Edit.from_json(LOOK.to_json())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"faces": []}', "only that object"),
        ('{"faces": {}, "yaw": 3}', "only that object"),
        ('{"faces": {"-1": {}}}', "face index"),
        ('{"faces": {"1": {"yaw": 400}}}', "face 1: yaw must be"),
        ('{"faces": {"others": 3}}', "face others: an edit must be a JSON object"),
    ],
)
def test_invalid_look_is_refused(text, message):
    with pytest.raises(EditError, match=message):
        Look.from_json(text)
