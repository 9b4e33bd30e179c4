"""Searches for the cheapest change that makes a failing case work, or a slower one fast again."""
