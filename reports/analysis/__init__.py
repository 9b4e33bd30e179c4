"""Works out what follows from a set of results: standings, gates, drift, slowdowns and changes since a baseline."""
