"""Everything that `import knok_lab as kl` offers."""

from typing import Any

from knok_lab.analysis.comparison import assert_close
from knok_lab.artifacts.artifact import Artifact
from knok_lab.artifacts.engine import Engine
from knok_lab.decorator import graph
from knok_lab.differentiation import grad, value_and_grad
from knok_lab.experiments.compare import compare
from knok_lab.experiments.sweep import sweep
from knok_lab.frontends.importing import from_knok, from_mlir, from_onnx
from knok_lab.graphs import Graph
from knok_lab.ir import errors
from knok_lab.language.tensor import Tensor
from knok_lab.language.vocabulary import VOCABULARY
from knok_lab.runtime.variables import Variable
from knok_lab.views.machine import targets
from knok_lab.views.tensors import show

PUBLIC: dict[str, Any] = {
    **VOCABULARY,
    **{name: value for name, value in vars(errors).items() if name.endswith("Error")},
    "Artifact": Artifact,
    "Engine": Engine,
    "Graph": Graph,
    "MissingArtifactVariant": errors.MissingArtifactVariant,
    "targets": targets,
    "Tensor": Tensor,
    "Variable": Variable,
    "grad": grad,
    "value_and_grad": value_and_grad,
    "assert_close": assert_close,
    "compare": compare,
    "sweep": sweep,
    "graph": graph,
    "from_knok": from_knok,
    "from_mlir": from_mlir,
    "from_onnx": from_onnx,
    "show": show,
}
