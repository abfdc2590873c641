"""What skl2onnx exports runs on ONNX Runtime afterwards, and gives scikit-learn's answer."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, neural_network, pipeline, preprocessing, svm

import egraph
from tests.formats.onnx.graphs import run
from tests.support import ORT

X = np.random.default_rng(0).normal(size=(60, 3))
LABELS, NUMBERS = 10 * (X[:, 0] > 0) + 10 * (X[:, 1] > 0), X @ [1, 2, 3]
ESTIMATORS = {
    "linear": (linear_model.LogisticRegression(), LABELS),
    "network": (neural_network.MLPClassifier((4,), max_iter=5, random_state=0), LABELS),
    "boosted": (ensemble.GradientBoostingClassifier(n_estimators=3, random_state=0), LABELS),
    "forest": (ensemble.RandomForestRegressor(3, random_state=0), NUMBERS),
    "pipeline": (
        pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler(), svm.SVR()),
        NUMBERS,
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_export_gives_the_estimators_answer(name, dtype):
    estimator, y = ESTIMATORS[name]
    model = to_onnx(
        estimator.fit(X, y), X[:1].astype(dtype), target_opset={"": 18, "ai.onnx.ml": 3}
    )
    result = egraph.optimize(model, ORT, allow_lossy=dtype is np.float64)
    predicted, *maps = run(result.model, X=X[:7].astype(dtype))
    assert predicted.shape == ((7,) if y is LABELS else (7, 1))
    np.testing.assert_allclose(predicted.ravel(), estimator.predict(X[:7]), atol=1e-4)
    if y is LABELS:
        chances = [[*row.values()] for row in maps[0]]
        np.testing.assert_allclose(chances, estimator.predict_proba(X[:7]), atol=1e-4)
