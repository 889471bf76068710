"""The names of facial expressions. "Left" and "right" are the subject's, not the viewer's."""

_PAIRED_ACTIONS = (
    "brow_down brow_outer_up cheek_squint eye_blink eye_look_down eye_look_in eye_look_out eye_look_up "
    "eye_squint eye_wide jaw mouth mouth_dimple mouth_frown mouth_lower_down mouth_press mouth_smile "
    "mouth_stretch mouth_upper_up nose_sneer"
)
_UNPAIRED_ACTIONS = (
    "brow_inner_up cheek_puff jaw_forward jaw_open mouth_close mouth_funnel mouth_pucker "
    "mouth_roll_lower mouth_roll_upper mouth_shrug_lower mouth_shrug_upper tongue_out"
)

#: The 52 ARKit actions, in the order of every expression vector.
ACTIONS: tuple[str, ...] = tuple(
    sorted(
        [f"{name}_{side}" for name in _PAIRED_ACTIONS.split() for side in ("left", "right")] + _UNPAIRED_ACTIONS.split()
    )
)
#: Apple's spelling of each action, such as "jawOpen", on which capture tools match morph targets.
ARKIT_NAMES = tuple(name[0] + name.title().replace("_", "")[1:] for name in ACTIONS)
#: For each action, whether it rotates an eye.
IS_GAZE_ACTION = tuple(name.startswith("eye_look") for name in ACTIONS)
#: For each action, the index of its mirror image.
MIRRORED_ACTION_INDICES = [
    ACTIONS.index(name.replace("_left", "_right") if "_left" in name else name.replace("_right", "_left"))
    for name in ACTIONS
]


def _expand_symmetric_actions(**amounts: float) -> dict[str, float]:
    """Return `amounts` by action, expanding a name without a side suffix to both sides."""
    return {
        action: amount
        for name, amount in amounts.items()
        for action in ([name] if name in ACTIONS else [f"{name}_left", f"{name}_right"])
    }


#: Common expressions, as amounts of actions.
EXPRESSION_PRESETS: dict[str, dict[str, float]] = {
    "smile": _expand_symmetric_actions(mouth_smile=0.78, cheek_squint=0.35, eye_squint=0.25),
    "grin": _expand_symmetric_actions(
        mouth_smile=0.68, mouth_upper_up=0.6, mouth_lower_down=0.4, jaw_open=0.08, cheek_squint=0.4, eye_squint=0.35
    ),
    "frown": _expand_symmetric_actions(brow_down=0.8, mouth_frown=0.6, mouth_shrug_lower=0.15),
    "sad": _expand_symmetric_actions(brow_inner_up=0.9, brow_down=0.3, mouth_frown=0.8, eye_blink=0.15),
    "angry": _expand_symmetric_actions(brow_down=1.1, nose_sneer=0.4, eye_squint=0.4, mouth_press=0.4, mouth_frown=0.3),
    "surprise": _expand_symmetric_actions(
        brow_inner_up=0.7, brow_outer_up=0.8, eye_wide=0.7, jaw_open=0.4, mouth_funnel=0.15
    ),
    "disgust": _expand_symmetric_actions(nose_sneer=0.8, mouth_upper_up=0.5, brow_down=0.6, mouth_frown=0.4),
    "kiss": _expand_symmetric_actions(mouth_pucker=0.9),
    "wink": _expand_symmetric_actions(eye_blink_left=1.0, cheek_squint_left=0.5, mouth_smile_left=0.3),
    "blink": _expand_symmetric_actions(eye_blink=1.0),
    "brows_up": _expand_symmetric_actions(brow_inner_up=0.7, brow_outer_up=0.9),
}
#: Removes the photo's expression.
NEUTRAL_EXPRESSION = "neutral"
EXPRESSIONS: tuple[str, ...] = (NEUTRAL_EXPRESSION, *EXPRESSION_PRESETS, *ACTIONS)
