"""Works out what an error means from its text alone, as people paste it."""
