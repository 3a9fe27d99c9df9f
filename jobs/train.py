"""Train one model with Ray Train and save it.

It takes the arguments of `auricle train`. With no input, it runs on generated demo data.
"""

from auricle.cli import job

if __name__ == "__main__":
    job("train")
