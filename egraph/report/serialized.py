"""An extraction problem as egraph-serialize JSON, labelled for a viewer."""

from egraph.extract import to_json
from egraph.extractors import Candidates
from egraph.report.formatting import format_type
from egraph.report.labels import label_of


def as_json(candidates: Candidates) -> str:
    terms, views, placed = candidates.space.terms, candidates.views, candidates.placed
    labels = [
        label_of(term, views) if term else (copy.op if (copy := candidates.node(at)) else "root")
        for at, term in enumerate(candidates.terms)
    ]
    classes = []
    for number, eclass in enumerate(candidates.eclasses):
        data = {"type": "results", "of": views.names[eclass]}
        if eclass not in terms.tuples:
            data["type"] = format_type(terms.dtypes[eclass], terms.likely_shapes[eclass])
        if values := views.origins.values.get(eclass):
            data = {"type": data["type"], "name": ", ".join(value.name for value in values)}
        if placed and number in placed.homes:
            data["home"] = ", ".join(home.value for home in placed.homes[number])
        classes.append(data)
    return to_json(candidates.problem, labels, classes)
