# Finds the principal components of people's genotypes, as plink2 --pca does.
#   bigsvd run pipelines/genotypes.yaml                       # 120 simulated people
#   bigsvd run pipelines/genotypes.yaml --set path=cohort.bed
# The path may also be VCF Zarr, or one file for each chromosome, as in "chr*.bed".
name: genotypes
output: ../results/genotypes
params:
  path: data/cohort.bed
  rank: 10
stages:
  calls: {use: read, path: "{path}", columns: autosome}
  model: {use: pca, input: calls, rank: "{rank}", gaps: mean, scale: binomial}
  eigenvec: {use: left_vectors, model: model, input: calls, format: csv}
  report: {use: report, model: model, input: calls, title: Population structure}
