# auricle evaluate memory_table2 --data labels.csv (laid out as for memory_table1)
title: Each class's accuracy on chunks under LOSO-1 (Priyasad et al. 2022, Table 2)
preset: paper
protocol: loso
seeds: 3
training: {checkpoint: first}
columns:
  - {name: Acc., metric: recall, level: chunk}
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
