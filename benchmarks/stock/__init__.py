"""What a competent user would write with PyTorch Geometric, Ray Tune and librosa. Tests compare against it too."""
