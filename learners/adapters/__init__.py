"""Train a controller on the models and environments of other libraries."""
