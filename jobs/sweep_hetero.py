"""Search the audio-visual graph's settings.

It takes the arguments of `auricle sweep`. With no input, it runs on generated demo data.
"""

from auricle.cli import job

if __name__ == "__main__":
    job("sweep", model="hetero")
