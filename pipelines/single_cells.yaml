# Takes raw counts to principal components, as scanpy's usual recipe does.
#   bigsvd run pipelines/single_cells.yaml                          # 400 simulated cells
#   bigsvd run pipelines/single_cells.yaml --set path=counts.h5ad   # or 10x's .h5, or its folder
# scores.h5ad holds the cells' labels, and their scores in obsm["X_pca"].
# Add --set min_genes=200 to leave out poor cells, which then get scores of NaN.
name: single_cells
output: ../results/single_cells
params:
  path: data/counts.h5ad
  min_genes: null
  genes: 2000
  rank: 50
stages:
  counts: {use: read, path: "{path}"}
  model:
    use: pca
    input: counts
    rank: "{rank}"
    min_entries: "{min_genes}"
    normalize: total
    log1p: true
    features: "{genes}"
    scale: true
    clip: 10
  scores: {use: transform, model: model, input: counts, format: h5ad}
  report: {use: report, model: model, input: counts, title: Cells by their genes}
