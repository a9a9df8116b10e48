"""ONNX's own node tests."""

import importlib
import warnings

import onnx
from onnx.backend.test.case import node


def node_cases(module, operator):
    """Each test of one operator, as its name, attributes, inputs and outputs."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        importlib.import_module(f"onnx.backend.test.case.node.{module}")
    cases = {}
    for case in node._NodeTestCases:
        first, *others = case.model.graph.node
        if first.op_type == operator and not others and "expanded" not in case.name:
            attributes = {
                each.name: onnx.helper.get_attribute_value(each) for each in first.attribute
            }
            inputs, outputs = (list(map(_as_array, side)) for side in case.data_sets[0])
            cases[case.name] = attributes, inputs, outputs
    assert cases
    return cases


def _as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value
