"""The compiled scoring and update rules, one family per module. Rewards are scaled to [0, 1].

A rule writes the scores into the first `arm_count` entries of a state's row, and stores its
statistics in the rest of that row. If `explore` is false, the scores have no exploration term.
"""
