"""From an observation to Q: `observer` is fixed by the calibration, while `encoders` and the heads learn."""
