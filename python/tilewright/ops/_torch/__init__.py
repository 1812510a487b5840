"""The ops as torch sees them. These modules import torch, so they are imported only when torch is in use."""
