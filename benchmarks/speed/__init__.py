"""Our overhead beside the peers', as ratios within one run: `python -m benchmarks.speed`."""
