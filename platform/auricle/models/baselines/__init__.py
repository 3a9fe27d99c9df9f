"""The three papers' baselines, a linear model and a majority guess."""
