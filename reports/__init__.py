"""Results folders, and everything that is drawn or decided from one."""
