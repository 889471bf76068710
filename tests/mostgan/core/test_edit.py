import numpy as np
import pytest

from mostgan import Edit, EditError

EDIT = Edit(yaw=np.float32(12), absolute=True, expression={"smile": 0.7}, light_preset="sunset", light_color="#ffd9b0")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_edit_loads_from_any_text_encoding(tmp_path, encoding):
    path = tmp_path / "edit.json"
    EDIT.save(path)
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert Edit.load(path) == EDIT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"yaw": 200}', "yaw must be a number from -90 to 90"),
        ('{"yaw": NaN}', "yaw must be"),
        ('{"yaw": "10"}', "yaw must be"),
        ('{"yaw": true}', "yaw must be"),
        ('{"light_strength": null}', "light_strength must be"),
        ('{"yow": 1}', "did you mean 'yaw'"),
        ('{"expression": {"smiel": 1}}', "did you mean 'smile'"),
        ('{"expression": {"neutral": 2}}', "from 0 to 1"),
        ('{"expression": "smile"}', "map names to amounts"),
        ('{"light_color": "warm"}', "light_color"),
        ('{"light_preset": []}', "unknown light preset"),
        ("[]", "JSON object"),
        ("{", "not valid JSON"),
    ],
)
def test_invalid_json_error_names_field(text, message):
    with pytest.raises(EditError, match=message):
        Edit.from_json(text)
