"""Holds what every other part speaks of: the model of the results, errors, cards, causes of failure and secrets."""
