# Each night: fill the new rows, judge them, absorb them, and keep their scores.
#   bigsvd run pipelines/nightly.yaml --set data=FOLDER
# The first run fits on all the files that are there; later runs read only new ones.
name: nightly
output: ../results/nightly
params:
  # A folder of files such as 2027-01-02.csv, a glob, a path with {date}, or a zarr array that grows
  data: ../data/nightly
stages:
  rows: {use: read, path: "{data}"}
  # Each day's filled rows are kept in filled/, with filled.mask/ and filled.std/ beside it.
  filled: {use: impute, input: rows, update: true, expect: {gaps: 0.5}}
  model:
    use: pca
    input: filled
    scale: true
    variance: 0.95
    update: true
    expect:  # tonight's rows against last night's model; a ratio of 1 is normal
      mean_shift: {max: 4}
      variance_ratio: {min: 0.005, max: 20}
      residual_ratio: {max: 10}
      t2_ratio: {max: 10}
      angle: {max: 45}
  scores: {use: transform, model: model, input: filled, partition: date}
