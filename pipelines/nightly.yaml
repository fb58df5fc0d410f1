# Each night: judge the new rows, fill them, absorb them, and keep their scores.
#   bigsvd run pipelines/nightly.yaml --set data=FOLDER
# The first run fits on all the files that are there; later runs read only new ones.
name: nightly
output: ../results/nightly
# Each sensor is judged by what the others predict for it, and each day by its number of rows. The
# limits are learnt from the last 90 days. A grave fault stops the run, and a lesser one warns.
checks: true
params:
  # A folder of files such as 2027-01-02.csv, a glob, a path with {date}, or a zarr array that grows
  data: ../data/nightly
stages:
  rows: {use: read, path: "{data}"}
  # Each day's filled rows are kept in filled/, with filled.mask/ and filled.std/ beside it.
  filled: {use: impute, input: rows, update: true, warn: {gaps: 0.5}, expect: {gaps: 0.9}}
  model: {use: pca, input: filled, scale: true, variance: 0.95, update: true}
  scores: {use: transform, model: model, input: filled, partition: date}
  # With the plot extra, this adds a page that shows the sensors' health by night:
  # report: {use: report, model: model}
