"""The named endpoints, through `gradio_client` on loopback."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from PIL import Image

from cgof import Control
from mostgan import Edit
from mostgan_app.interface import serve_app
from tests.video_files import list_stream_types, read_timestamps, write_video

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server_url(editor):
    app = serve_app(editor, block=False)
    yield app.local_url
    app.close()


@pytest.fixture(scope="module")
def client(server_url):
    return Client(server_url, verbose=False, analytics_enabled=False)


@pytest.fixture
def photo(closeup, tmp_path):
    closeup.save(tmp_path / "me.png")
    return handle_file(tmp_path / "me.png")


def test_every_endpoint_matches_library(client, photo, editor, generator, portrait, closeup):
    endpoint_names = "inspect edit transfer anonymize animate export edit_clip anonymize_clip drive sample"
    assert set(client.view_api(return_format="dict")["named_endpoints"]) == {
        f"/{name}" for name in endpoint_names.split()
    }
    assert client.predict(photo, api_name="/inspect")[0]["box"] == list(portrait.faces[0].box)
    edited_path = client.predict(photo=photo, edit={"yaw": 10, "expression": {"smile": 1}}, api_name="/edit")
    assert np.array_equal(Image.open(edited_path), editor.edit(portrait, Edit(yaw=10, expression={"smile": 1})))
    assert np.array_equal(Image.open(client.predict(photo, photo, api_name="/transfer")), closeup)
    assert np.array_equal(Image.open(client.predict(photo, 3, api_name="/anonymize")), editor.anonymize(closeup, 3))
    assert Image.open(client.predict(photo, "light", 12, format="gif", api_name="/animate")).n_frames == 12
    assert Path(client.predict(photo, api_name="/export")).read_bytes() == editor.export(portrait)
    sample_path, record = client.predict(seed=4, control={"yaw": 9}, api_name="/sample")
    assert np.array_equal(Image.open(sample_path), generator.render(generator.person(4), Control(yaw=9)).image)
    assert len(record["landmarks"]) == 478


@pytest.mark.parametrize(
    ("endpoint", "arguments", "message"),
    [
        ("edit", {"edit": {"yaw": 500}}, "yaw must be"),
        ("edit", {"edit": {"<b>": 1}}, "&lt;b&gt;"),
        ("edit", {"face": 3}, "no face 3"),
        ("edit", {"format": "../png"}, "unknown format"),
        ("animate", {"frames": 10**6}, "frames must be"),
        ("transfer", {"donor": None}, "a photo is needed"),
    ],
)
def test_invalid_arguments_raise_app_error(client, photo, endpoint, arguments, message):
    with pytest.raises(AppError, match=message):
        client.predict(photo=photo, **arguments, api_name=f"/{endpoint}")


@pytest.mark.parametrize("meta", [{"meta": {"_type": "gradio.FileData"}}, {}])
def test_server_side_path_is_rejected(server_url, closeup, tmp_path, meta):
    private_path = tmp_path / "private.png"
    closeup.save(private_path)
    with httpx.Client(base_url=server_url, trust_env=False, timeout=60) as http_client:
        response = http_client.post("gradio_api/call/inspect", json={"data": [{"path": str(private_path), **meta}]})
        event_stream = http_client.get(f"gradio_api/call/inspect/{response.json()['event_id']}").text
    assert "event: error" in event_stream
    assert "yaw" not in event_stream


def test_twenty_concurrent_clients_are_isolated(server_url, closeup, tmp_path):
    def check_round_trip(client_index):
        image = closeup.resize((200 + client_index, 200))
        client_directory = tmp_path / str(client_index)
        client_directory.mkdir()
        image.save(client_directory / "me.png")
        # httpx's default timeout of 5 s would make the result depend on the machine's load.
        options = {"download_files": client_directory, "httpx_kwargs": {"timeout": 120}}
        client = Client(server_url, verbose=False, analytics_enabled=False, **options)
        result_path = client.predict(handle_file(client_directory / "me.png"), api_name="/edit")
        return np.array_equal(Image.open(result_path), image)

    with ThreadPoolExecutor(20) as pool:
        assert all(pool.map(check_round_trip, range(20)))


def test_clip_endpoints_keep_timestamps_and_refuse_long_clips(client, photo, closeup, tmp_path):
    frames = [np.asarray(closeup.resize((160, 160)))] * 3
    path = write_video(tmp_path / "in.mp4", frames, ticks=[0, 20, 60], audio_codec="aac", click_seconds=0)
    anonymized_path, report = client.predict(handle_file(path), mode="cover", api_name="/anonymize_clip")
    assert report["tracks"][0]["frames"] == {"covered": 3} and "voice is unchanged" in report["notice"]
    edited_path = client.predict(handle_file(path), {"light_preset": "soft"}, audio=False, api_name="/edit_clip")
    assert list_stream_types(edited_path) == ["video"]
    for result_path in (anonymized_path, edited_path, client.predict(photo, handle_file(path), api_name="/drive")):
        assert read_timestamps(result_path) == read_timestamps(path)
    long_path = write_video(tmp_path / "long.mp4", frames, ticks=[0, 12_000, 24_000])
    with pytest.raises(AppError, match="the limit is 30 s"):
        client.predict(handle_file(long_path), api_name="/anonymize_clip")
