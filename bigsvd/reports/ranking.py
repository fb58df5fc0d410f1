"""The section of a report on recommendations."""

import numpy as np

from bigsvd.recommendation.keys import keys_of
from bigsvd.recommendation.ranker import Ranker
from bigsvd.reports.page import Card, Fact, Report, Section
from bigsvd.reports.wording import count, label, number

ITEMS_SHOWN, NEIGHBOURS_SHOWN = 8, 3


def add_ranking(report: Report, ranker: Ranker) -> None:
    """Say how good the lists of ``ranker`` are, and show what it takes to be alike."""
    quality, items = ranker.quality, count(ranker.columns.size, "item")
    learnt = f"Lists are drawn from {items}, and were learnt from {ranker.feedback.kind}."
    if quality.ndcg is None or quality.popularity_ndcg is None:
        report.sentences.append(f"{learnt} There were too few lines to test them on.")
    else:
        own, popular = f"{quality.ndcg:.3f}", f"{quality.popularity_ndcg:.3f}"
        result = f"their NDCG at 10 was {own}, and that of the most popular items {popular}"
        report.sentences.append(
            f"{learnt} On {count(quality.hidden_lines, 'hidden line')} {result}."
        )
        worse = quality.ndcg < quality.popularity_ndcg
        report.facts.append(Fact("NDCG at 10", own, "on hidden lines; 1 is best", alarming=worse))
        report.facts.append(Fact("With popular items", popular, "on the same hidden lines"))
    popular_items = keys_of(ranker.columns)[np.argsort(-ranker.popularity)[:ITEMS_SHOWN]]
    similar = ranker.similar(NEIGHBOURS_SHOWN, popular_items)
    table = [["Item", "Most like it"]]
    lines = similar.labels.set_axis(["item", "similar", "rank"], axis=1)
    for item, own_lines in lines.assign(cosine=similar.to_numpy()[:, 0]).groupby(
        "item", sort=False
    ):
        pairs = zip(own_lines["similar"], own_lines["cosine"], strict=True)
        table.append([label(item), ", ".join(f"{label(x)} ({number(c)})" for x, c in pairs)])
    note = "The most popular items, each with its nearest neighbours and their similarity."
    card = Card("Similar items", note, table=table, text_columns=2)
    report.sections.append(Section("The lists", "", [card], across=1))
