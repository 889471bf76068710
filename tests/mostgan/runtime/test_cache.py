import gc
import weakref
from dataclasses import replace

import numpy as np
from PIL import ImageOps

from mostgan import Edit
from mostgan.runtime.cache import LastResultCache


def test_cached_results_match_uncached_results(editor, portrait, stranger):
    rng = np.random.default_rng(0)
    donors = [editor.analyze(image) for image in (stranger, ImageOps.mirror(stranger))]
    choices = {
        "yaw": [0, 12, 33, -70],
        "expression": [{}, {"wink": 1}, {"jaw_open": 0.5}],
        "detail": [1, 0.4],
        "max_side": [160, 200],
        "donor": [None, *donors],
        "amount": [0.5, 1],
    }
    settings = {name: values[0] for name, values in choices.items()}

    def render_settings(source):
        if settings["donor"]:
            source = editor.transfer(source, settings["donor"], amount=settings["amount"])
        edit = Edit(yaw=settings["yaw"], expression=settings["expression"], detail=settings["detail"])
        return editor.edit(source, edit, max_side=settings["max_side"])

    for name in rng.choice(list(choices), 24):
        settings[name] = rng.choice([value for value in choices[name] if value is not settings[name]])
        uncached_portrait = replace(portrait, cache=replace(portrait.cache, results=LastResultCache()))
        assert np.array_equal(render_settings(portrait), render_settings(uncached_portrait))


def test_draft_and_finished_image_do_not_evict_each_other(portrait):
    draft, finished = portrait.get_preview(100), portrait.get_preview(150)
    assert portrait.get_preview(100) is draft and portrait.get_preview(150) is finished
    portrait.get_preview(120)
    assert portrait.get_preview(100) is not draft


def test_portrait_and_cache_are_freed_without_garbage_collection(editor, closeup, portrait):
    target = editor.analyze(closeup)
    gc.disable()
    try:
        editor.edit(editor.transfer(target, portrait), Edit(yaw=33, expression={"smile": 1}, detail=0.5), max_side=200)
        references = [
            weakref.ref(referent)
            for referent in (target.cache.results, target.photo.pixels, target.cache.details[0].matte_layers.background)
        ]
        del target
        assert [reference() is None for reference in references] == [True] * 3
    finally:
        gc.enable()
