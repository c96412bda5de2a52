"""Repeated games with a known optimum, and the learners that `coordinated` is compared with."""
