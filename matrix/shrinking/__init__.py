"""Makes a failing launch smaller. A draft is the value, its size the order, and a predicate says if it fails."""
