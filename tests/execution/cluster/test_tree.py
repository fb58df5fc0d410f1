from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from bigsvd.execution.cluster.tree import Tree, count_runs


def play(owners, blocks, threads, waiting, pick, present=None):
    """Finish the tasks in the order that ``pick`` chooses, as workers would.

    Returns the merged runs, who folded each, and the most accumulators that a worker had.
    """
    tree = Tree(count_runs(blocks, len(owners), threads, waiting), owners, threads, waiting)
    started, values, homes, folders, most = [], {}, {}, {}, 0
    while tree.root not in values:
        for node, worker in tree.start(present or owners):
            assert node not in homes
            homes[node] = worker
            started.append(node)
        folding = [node for node in started if not node.children]
        assert max(Counter(map(homes.get, folding)).values(), default=0) <= threads
        most = max(most, *Counter(map(homes.get, [*folding, *values])).values())
        node = pick([x for x in started if all(child in values for child in x.children)])
        started.remove(node)
        if node.children:
            values[node] = tuple(values.pop(child) for child in node.children)
        else:
            values[node], folders[node.first] = node.first, homes[node]
        tree.finish(node)
    return values[tree.root], [folders[run] for run in sorted(folders)], most


def flat(merged):
    return [merged] if isinstance(merged, int) else [x for part in merged for x in flat(part)]


def first(ready):
    return ready[0]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.integers(1, 6), st.integers(1, 200), st.integers(1, 3), st.integers(0, 2), st.randoms())
def test_any_order_of_finishing_gives_the_same_tree(workers, blocks, threads, spare, random):
    owners, waiting = list("abcdef"[:workers]), spare * threads
    merged, folders, most = play(owners, blocks, threads, waiting, random.choice)
    assert flat(merged) == list(range(len(folders)))
    assert merged == play(owners, blocks, threads, waiting, first, present=["newcomer"])[0]
    assert most <= threads + waiting


def test_workers_of_equal_speed_each_fold_their_own_share():
    assert play(["a", "b"], 100, 1, 2, first)[1] == list("aaaabbbb")


def test_a_newcomer_takes_runs_from_the_others():
    assert "c" in play(["a", "b"], 100, 1, 2, first, present=["a", "b", "c"])[1]


def test_the_number_of_tasks_does_not_grow_with_the_rows():
    assert count_runs(100_000, 200, 4, 8) == count_runs(1_000_000, 200, 4, 8) == 3200
