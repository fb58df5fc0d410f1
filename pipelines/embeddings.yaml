# Whitens embeddings, and shrinks them to 128 dimensions of float16, beside their ids.
#   bigsvd run pipelines/embeddings.yaml                              # 400 sentences
#   bigsvd run pipelines/embeddings.yaml --set path='shards/*.parquet'
# Add --set column=NAME if your column of vectors has another name.
name: embeddings
output: ../results/embeddings
params:
  path: data/embeddings
  column: embedding
  rank: 128
stages:
  vectors: {use: read, path: "{path}", columns: "{column}"}
  model: {use: pca, input: vectors, rank: "{rank}", whiten: true}
  whitened:
    use: transform
    model: model
    input: vectors
    format: parquet
    dtype: float16
    vector: "{column}"
  report: {use: report, model: model, input: vectors, title: Embeddings}
