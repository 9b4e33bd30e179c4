"""Makes a failing launch smaller. A draft is the value, its size the order, and a predicate says if it fails.

The steps are our own, since they need each expression's type. A shrinker for any Python, such as pysource-minimize, has
no types and tries one draft at a time.
"""
