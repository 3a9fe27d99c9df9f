# auricle evaluate memory_table1 --data labels.csv
# The table has the columns file, subject and label.
title: Subject-independent accuracy on chunks (Priyasad et al. 2022, Table 1)
preset: paper
protocol: loso
seeds: 3
columns:
  - {name: LOSO-1, metric: accuracy, level: chunk, set: {training.checkpoint: first}}
  - {name: LOSO-2, metric: accuracy, level: chunk, set: {training.checkpoint: last}}
  - {name: LOSGO, metric: accuracy, level: chunk, set: {protocol: losgo, training.checkpoint: first}}
variants:
  - {name: SVM, set: {model: svm}}
  - {name: Naive-Gaussian, set: {model: naive_bayes}}
  - {name: Decision-Tree, set: {model: tree}}
  - {name: Random Forest, set: {model: forest}}
  - {name: Extra Trees, set: {model: extra_trees}}
  - {name: Voting, set: {model: voting}}
  - {name: VGG-16, set: {model: {name: concat, use: second, width: 512}}}
  - {name: SoundNet, set: {model: {name: concat, use: first, width: 512}}}
  - {name: Naive Fusion, set: {model: {name: concat, width: 512}}}
  - {name: Memory Fusion, set: {model: memory}}
