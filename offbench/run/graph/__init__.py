"""Taking updates: eagerly, or traced as a graph and compiled for a CPU or a GPU."""
