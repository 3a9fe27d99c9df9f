"""Search spaces, racing, the Tune and Optuna driver, and the correction for having searched."""
