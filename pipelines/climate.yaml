# Finds the EOFs of a field with the dimensions time, latitude and longitude.
#   bigsvd run pipelines/climate.yaml --set path=sst.nc
# Add --set variable=sst if the file holds several fields, and --set anomaly=month to take out
# the seasons. Land, which is missing at every time, is left out.
name: climate
output: ../results/climate
params:
  path: null
  variable: null
  anomaly: null
  rank: 6
stages:
  field: {use: read, path: "{path}", variable: "{variable}"}
  eofs: {use: pca, input: field, rank: "{rank}", weights: coslat, anomaly: "{anomaly}"}
  series: {use: transform, model: eofs, input: field, format: csv}
  report: {use: report, model: eofs, input: field, title: Empirical orthogonal functions}
