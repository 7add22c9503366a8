"""The teacher: a small logistic cumulative head on the transformer's features."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from d2c.nets.heads import SHARPNESS

# Chosen on the validation faces of the lists.
_HIDDEN, _DROPOUT = 256, 0.5
_EPOCHS, _BATCH, _LR, _DECAY = 5, 128, 5e-4, 0.1


class Teacher:
    """Output k is the chance that the age is above the k-th. It knows only the ages that it is trained on."""

    def __init__(self, features: Tensor, ages: Tensor) -> None:
        torch.manual_seed(0)
        features = features.float()
        self.mean, self.std = features.mean(0), features.std(0)
        self.thresholds = torch.arange(int(ages.min()), int(ages.max()))
        self.head = nn.Sequential(
            nn.Linear(features.shape[1], _HIDDEN),
            nn.GELU(),
            nn.Dropout(_DROPOUT),
            nn.Linear(_HIDDEN, len(self.thresholds)),
        )
        self._fit(self._standardised(features), (ages[:, None] > self.thresholds).float())

    def _standardised(self, features: Tensor) -> Tensor:
        return (features.float() - self.mean) / self.std

    def _fit(self, features: Tensor, is_older: Tensor) -> None:
        batches = [batch for _ in range(_EPOCHS) for batch in torch.randperm(len(features)).split(_BATCH)]
        optimiser = torch.optim.AdamW(self.head.parameters(), _LR, weight_decay=_DECAY, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LR, len(batches))
        for batch in batches:
            optimiser.zero_grad()
            with torch.autocast("cpu"):
                logits = self.head(features[batch])
            F.binary_cross_entropy_with_logits(logits.float(), is_older[batch]).backward()
            optimiser.step()
            schedule.step()
        self.head.eval()

    @torch.no_grad()
    def __call__(self, features: Tensor) -> Tensor:
        """The median of each face's ages, with the soft step that the student's head has."""
        logits = self.head(self._standardised(features))
        return self.thresholds[0] + torch.sigmoid(SHARPNESS * logits).sum(1)
