"""Normalize the gradient that each loss contributes to the output image."""

from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor

_MEASUREMENT_INTERVAL_STEPS = 50  # between measurements of the gradient norms
_NORM_DECAY = 0.6  # of their moving averages


class GradientBalancer:
    """A scaler that gives each loss's image gradient a norm of about 1, so a loss's weight is its gradient's norm."""

    def __init__(self, accelerator: Accelerator) -> None:
        self.step = 0
        self.norms: dict[str, float] = {}
        accelerator.register_for_checkpointing(self)

    def __call__(self, losses: dict[str, Tensor], image: Tensor) -> dict[str, Tensor]:
        """Return `losses` with their values unchanged and their gradients scaled."""
        if self.step % _MEASUREMENT_INTERVAL_STEPS == 0 or self.step.bit_count() == 1 or losses.keys() - self.norms:
            for name, loss in losses.items():
                norm = torch.autograd.grad(loss, image, retain_graph=True)[0].norm().item()
                self.norms[name] = _NORM_DECAY * self.norms.get(name, norm) + (1 - _NORM_DECAY) * norm
        self.step += 1
        return {
            name: loss.detach() + (loss - loss.detach()) / (self.norms[name] + 1e-7) for name, loss in losses.items()
        }

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
