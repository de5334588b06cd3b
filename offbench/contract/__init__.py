"""What an algorithm and the harness agree on. `offbench.agent` is its public face."""
