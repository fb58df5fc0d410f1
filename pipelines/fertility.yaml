# Births per woman, by country and year, from the World Bank. An eighth of the cells are gaps.
# Paths are relative to this file.
name: fertility
output: ../results/fertility
stages:
  table:  {use: read, path: data/fertility.csv, expect: {gaps: 0.2}}
  filled: {use: impute, input: table, bounds: [0, 10]}
  model:  {use: pca, input: filled, variance: 0.99}
  scores: {use: transform, model: model, input: filled}
  report: {use: report, model: model, imputer: filled, input: table, title: Births per woman}
