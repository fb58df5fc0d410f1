# Compresses a picture, grey or in colour, to its first singular vectors.
#   bigsvd run pipelines/picture.yaml --set path=photo.jpg --set rank=40
name: picture
output: ../results/picture
params:
  path: null
  rank: 40
stages:
  picture: {use: read, path: "{path}"}
  model: {use: svd, input: picture, rank: "{rank}"}
  factors: {use: compress, input: picture, rank: "{rank}"}  # bigsvd.read opens it as the picture
  rebuilt: {use: reconstruct, model: model, input: picture, format: png}
  report: {use: report, model: model, input: picture, title: "A picture at rank {rank}"}
