"""Trains a site's model: for each target, a stage that corrects the starter. `train` runs these in order:

1. `site_history` screens the hours and builds the feature graph, which all targets share.
2. `dataset` replays the starter at one target's origins, and extracts `samples` there.
3. `cross_validation` imputes targets, splits the samples by time and ranks the features.
4. `ensemble` fits the members, and `calibration` weights them and sets the interval widths.
5. `site_stage` checks each target's graph against its fitted members, and `model_builder` writes the file.
"""

from hazecast_trainer.training.options import TrainingOptions
from hazecast_trainer.training.train import TrainingResult, train_model

__all__ = ["TrainingOptions", "TrainingResult", "train_model"]
