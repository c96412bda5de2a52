"""The stages that turn scores into edges and undecided pairs."""
