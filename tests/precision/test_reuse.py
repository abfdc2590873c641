import egraph
from tests.precision.models import batch, between_layers


def test_tolerances_share_the_measurement_of_the_cheapest_choice():
    stages = []
    model = between_layers(lambda graph, x: x.op("Tanh"))
    space = egraph.saturate(model, "any", precision="f16", inputs=batch(), progress=stages.append)
    first, second = (space.within(tolerance).extract().precision for tolerance in (0.1, 0.05))
    assert first.error == second.error > 0
    assert stages.count("measure on batch 1") == 1
