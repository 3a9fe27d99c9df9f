"""scikit-learn's own permutation test on every core: python -m stock.permute ARRAYS COUNT"""

import sys

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

if __name__ == "__main__":
    arrays = np.load(sys.argv[1])
    features, labels = arrays["features"].reshape(len(arrays["labels"]), -1), arrays["labels"]
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000))
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    print(permutation_test_score(model, features, labels, cv=folds, n_permutations=int(sys.argv[2]), n_jobs=-1)[0])
