# Finds El Niño in monthly sea temperatures, as rotated EOFs of detrended anomalies.
#   bigsvd run pipelines/enso.yaml                      # a simulated Pacific
#   bigsvd run pipelines/enso.yaml --set path=sst.nc    # ERSST, HadISST, a model's output, ...
# Add --set variable=sst if the file holds several fields.
name: enso
output: ../results/enso
params:
  path: data/sst.nc
  variable: null
  region: [lat=-50..60, lon=120..290]
  base: 1991..2020
  rank: 4
stages:
  sst: {use: read, path: "{path}", variable: "{variable}", columns: "{region}"}
  eofs:
    use: pca
    input: sst
    rank: "{rank}"
    anomaly: month
    base: "{base}"
    detrend: true
    weights: coslat
    rotate: varimax
    whiten: true
  patterns: {use: patterns, model: eofs, format: nc}
  indices: {use: transform, model: eofs, input: sst, format: csv}
  report: {use: report, model: eofs, input: sst, title: Modes of the Pacific's temperature}
