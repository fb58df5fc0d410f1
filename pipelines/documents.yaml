# Maps documents by their words: TF-IDF, then a centred PCA that keeps the matrix sparse.
#   bigsvd run pipelines/documents.yaml                       # SciPy's own documentation
#   bigsvd run pipelines/documents.yaml --set folder=texts    # texts/GROUP/DOCUMENT, in UTF-8
name: documents
output: ../results/documents
params:
  folder: null
stages:
  words: {use: "documents:tfidf", folder: "{folder}"}
  model: {use: pca, input: words, rank: 6}
  scores: {use: transform, model: model, input: words, format: csv}
  report: {use: report, model: model, input: words, color: group, title: Documents by their words}
