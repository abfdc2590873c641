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
        dtype, values = terms.dtypes[eclass], views.origins.values.get(eclass)
        # A viewer shows the type only as a colour.
        data = {"type": str(dtype), "name" if values else "form of": views.names[eclass]}
        if eclass not in terms.tuples:
            data["shape"] = format_type(dtype, terms.likely_shapes[eclass])
        if placed and number in placed.homes:
            data["home"] = ", ".join(home.value for home in placed.homes[number])
        classes.append(data)
    return to_json(candidates.problem, labels, classes)
