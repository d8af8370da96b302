"""Bring a pair loss of your own, and give it to any estimator as ``loss=``."""

from olp.losses._loss import Loss

__all__ = ["Loss"]
