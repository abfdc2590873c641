"""Peak memory is no sum over nodes, so it takes an extractor that states its own objective."""

from dataclasses import replace
from pathlib import Path

from egraph import TypedProblem, extract, saturate


def peak(steps) -> int:
    sizes, alive, owner = {}, {}, {}  # A view, such as a reshape, shares its operand's memory.
    for at, (node, reads, writes) in enumerate(steps):
        owner |= {t: t if node.bytes else owner.get(reads[0]) for t in writes}
        sizes |= {t: node.results[i].bytes * (not node.is_constant) for i, t in enumerate(writes)}
        for t in {owner.get(t) for t in reads + writes} - {None}:
            alive[t] = range(alive[t].start if t in alive else at, at + 1)
    return max(sum(sizes[t] for t in alive if at in alive[t]) for at in range(len(steps)))


def least_peak(problem: TypedProblem) -> extract.Solution:
    costs = [1 + n.bytes if n and n.kind != "cast" else 1 for n in problem.nodes]  # Casts are free.
    found = [extract.solve(each).choice for each in (problem, replace(problem, node_cost=costs))]
    peaks = [peak(problem.schedule(choice)) for choice in found]
    return extract.Solution(found[peaks.index(min(peaks))], min(peaks), objective="peak bytes")


space = saturate(Path(__file__).parent / "models" / "bert_bf16.onnx", "onnxruntime-cpu")
usual, ours = peak(space.extract("traffic").schedule()), space.extract(extractor=least_peak)
print(f"{ours.objective}: {ours.cost:,}, where traffic's choice has {usual:,}")
assert ours.cost == peak(ours.schedule()) < usual
