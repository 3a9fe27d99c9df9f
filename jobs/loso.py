"""Score memory fusion, leaving one subject out at a time.

It takes the arguments of `auricle evaluate`. With no input, it runs on generated demo data.
"""

from auricle.cli import job

if __name__ == "__main__":
    job("evaluate", model="memory", protocol="loso")
