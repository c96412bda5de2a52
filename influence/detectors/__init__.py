"""Detectors: each is a module with `detect(log, search, **options) -> InfluenceGraph`."""

DETECTORS = {
    "calibrated": "the default: a source's unpredicted choices against a target's residual reward",
    "twin": "a measure against notional agents that behave like the real one",
    "paper": "a measure against uniform notional agents, as in Rudolph et al.",
    "monitor": "step by step, valid whenever it is read; needs the choices' probabilities",
}
