"""Clips on ZeroGPU, through a stand-in for `spaces.GPU` that pickles the arguments and the result as it does."""

import copy
import pickle
import sys
from types import SimpleNamespace

import gradio as gr
import numpy as np
import pytest

from mostgan import Edit, NoFaceError, load_clip, save_clip
from mostgan.video.clip_anonymization import AnonymizedFrames
from mostgan_app import sampling, zero_gpu
from mostgan_app.space import start_space
from tests.video_files import write_video


class FakeGpu:
    def __init__(self):
        self.requested_seconds = []
        self.completed_call_count = 0
        self.has_quota = True

    def __call__(self, duration):
        def decorate(function):
            def call_with_gpu(*arguments):
                self.requested_seconds.append(duration(*arguments))
                if not self.has_quota:
                    raise gr.Error("quota exceeded")
                result = pickle.loads(pickle.dumps(function(*pickle.loads(pickle.dumps(arguments)))))
                self.completed_call_count += 1
                return result

            return call_with_gpu

        return decorate


@pytest.fixture
def gpu():
    return FakeGpu()


@pytest.fixture
def space_editor(editor, gpu, monkeypatch):
    monkeypatch.setattr(sampling, "_turntable_renderer", None)
    monkeypatch.setattr(zero_gpu, "_load_gpu_model", lambda *_: editor)
    offloaded_editor = copy.copy(editor)
    zero_gpu.offload_clips(gpu, offloaded_editor)
    return offloaded_editor


@pytest.fixture
def clip(closeup, tmp_path):
    frames = np.stack([np.asarray(closeup.resize((256, 256)))] * 3)
    return load_clip(write_video(tmp_path / "in.mp4", frames, audio_codec="aac"))


def test_each_clip_takes_one_sized_call(space_editor, editor, gpu, portrait, clip, tmp_path):
    editor.detail(portrait)
    frames = space_editor.animate(portrait, "light", 2, max_side=128)
    assert np.array_equal(list(frames), list(editor.animate(portrait, "light", 2, max_side=128)))
    assert len(list(space_editor.drive(portrait, clip, max_side=128, progress=lambda *_: None))) == 3
    save_clip(space_editor.edit_clip(clip, Edit(yaw=5)), tmp_path / "out.mp4")
    assert load_clip(tmp_path / "out.mp4").has_audio
    anonymized = space_editor.anonymize_clip(clip, mode="cover")
    assert isinstance(anonymized, AnonymizedFrames)
    save_clip(anonymized, tmp_path / "anonymized.mp4")
    assert len(load_clip(tmp_path / "anonymized.mp4")) == 3
    assert len(anonymized.describe_tracks()) == 1 and anonymized.summary()
    assert gpu.completed_call_count == 4
    assert max(gpu.requested_seconds) < 15


def test_long_clip_and_exhausted_quota_use_cpu(space_editor, gpu, portrait):
    assert next(space_editor.animate(portrait, "light", 480, max_side=1024, refine=False))
    assert not gpu.requested_seconds
    gpu.has_quota = False
    assert len(list(space_editor.animate(portrait, "light", 2, max_side=128))) == 2
    assert len(gpu.requested_seconds) == 1


def test_unexpected_exception_does_not_fall_back_to_the_cpu(space_editor, portrait, monkeypatch):
    monkeypatch.setattr(zero_gpu, "_load_gpu_model", lambda *_: None)
    with pytest.raises(AttributeError, match="animate"):
        space_editor.animate(portrait, "light", 2, max_side=128)


def test_invalid_input_raises_library_error(space_editor, portrait):
    with pytest.raises(NoFaceError, match="no face 3"):
        space_editor.animate(portrait, face=3)


def test_space_without_cgof_weights_starts(monkeypatch):
    served_editors = []
    monkeypatch.setenv("SPACES_ZERO_GPU", "true")
    monkeypatch.setitem(sys.modules, "spaces", SimpleNamespace(GPU=FakeGpu()))
    monkeypatch.setattr(sampling, "_turntable_renderer", None)
    monkeypatch.delattr("cgof.Generator.load")
    monkeypatch.setattr("mostgan_app.interface.serve_app", served_editors.append)
    start_space()
    assert [editor.device.type for editor in served_editors] == ["cpu"]
