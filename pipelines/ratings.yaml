# Learns tastes from a table of ratings, one a line, and lists the unseen items that each user
# is most likely to choose and to like, and the items most like each item.
#   bigsvd run pipelines/ratings.yaml --set path=ratings.csv
# The defaults fit MovieLens; for other headers add --set user=COLUMN, and so on.
name: ratings
output: ../results/ratings
params:
  path: null
  user: userId
  item: movieId
  rating: rating
stages:
  ratings: {use: read, path: "{path}", long: ["{user}", "{item}", "{rating}"], absent: missing}
  tastes: {use: impute, input: ratings}
  top: {use: recommend, model: tastes, input: ratings, top: 10, format: csv}
  similar: {use: similar, model: tastes, top: 10, format: csv}
  report: {use: report, model: tastes, input: ratings, title: Ratings}
