"""Render the images that the realism section scores: python realism_renders.py JOBS.json

It uses only names that release 0.3.0 documents, so that `PYTHONPATH` can select another release's checkout.
"""

import functools
import json
import sys
from pathlib import Path
from typing import Any

from PIL import Image

import cgof
import mostgan


def render_jobs(jobs: list[dict[str, Any]], editor: mostgan.Editor, generator: cgof.Generator) -> None:
    """Write each "output": a rotation to "yaw", a transfer from "donor", or an anonymization or sample by "seed"."""
    analyze_cached = functools.lru_cache(2)(editor.analyze)

    def render_job(job: dict[str, Any]) -> Image.Image:
        if "photo" not in job:
            return generator.render(generator.person(job["seed"])).image
        if "seed" in job:
            return editor.anonymize(job["photo"], job["seed"])
        if "donor" in job:
            donor = analyze_cached(job["donor"])
            return editor.edit(editor.transfer(analyze_cached(job["photo"]), donor), mostgan.Edit())
        return editor.edit(analyze_cached(job["photo"]), mostgan.Edit(yaw=job["yaw"], absolute=True))

    for job in jobs:
        Path(job["output"]).parent.mkdir(parents=True, exist_ok=True)
        render_job(job).save(job["output"], compress_level=1)


if __name__ == "__main__":
    editor, generator = mostgan.Editor.load(finder="bundled", device="cpu"), cgof.Generator.load(device="cpu")
    render_jobs(json.loads(Path(sys.argv[1]).read_bytes()), editor, generator)
