"""The default model of a reward: Gaussian-process tables over sampled scopes."""
