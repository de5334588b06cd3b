from offbench.cli import run

raise SystemExit(run())
