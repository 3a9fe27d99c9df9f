"""Write features to Parquet.

It takes the arguments of `auricle extract`. With no input, it runs on generated demo data.
"""

from auricle.cli import job

if __name__ == "__main__":
    job("extract")
