"""For each op that is exported, the attributes that hold its operands' types, and its results' names."""

from __future__ import annotations

from typing import NamedTuple


class Signature(NamedTuple):
    types: list[str]  # `_` for an operand whose type is fixed, or is told otherwise
    results: list[str]


UNARY = """Abs Acos Acosh Asin Asinh BesselI0e BesselI1e Ceil Cos Digamma Erf Erfc Erfinv Exp Expm1 Floor
    Lgamma Log Log1p Ndtri Neg Round Rsqrt Sigmoid Sign Sin Sqrt Square Tanh"""
BINARY = """AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Equal FloorDiv FloorMod Greater GreaterEqual
    LeftShift Less LessEqual Maximum Minimum Mul NotEqual Pow RealDiv RightShift Sub Zeta"""
_TABLE = {
    f"{UNARY} Invert": ("T", "y"),
    BINARY: ("T", "z"),
    "LogicalNot": ("", "y"),
    "LogicalAnd LogicalOr": ("", "z"),
    "Relu Softplus": ("T", "activations"),
    "Softmax": ("T", "softmax"),
    "LogSoftmax": ("T", "logsoftmax"),
    "MatMul": ("T", "product"),
    "Cast": ("SrcT", "y"),
    """BatchMatMulV2 ConcatV2 Conv2D Conv2DBackpropFilter EnsureShape Identity MaxPool NextAfter Pack Rank
    Shape Size Squeeze StopGradient""": ("T", "output"),
    "Const IdentityN If Placeholder PlaceholderWithDefault While": (
        "",
        "output",
    ),
    "ArgMax ArgMin BroadcastTo Max Mean Min Prod Sum": ("T Tidx", "output"),
    "All Any": ("_ Tidx", "output"),
    "Cumprod Cumsum CumulativeLogsumexp": ("T Tidx", "out"),
    "Conv2DBackpropInput SelectV2": ("_ T", "output"),
    "Reshape": ("T Tshape", "output"),
    "ExpandDims": ("T Tdim", "output"),
    "Transpose": ("T Tperm", "y"),
    "PadV2": ("T Tpaddings", "output"),
    "Slice StridedSlice": ("T Index", "output"),
    "StridedSliceGrad": ("Index _ _ _ T", "output"),
    "Split": ("_ T", "output"),
    "SplitV": ("T Tlen", "output"),
    "GatherV2": ("Tparams Tindices Taxis", "output"),
    "TensorScatterAdd TensorScatterUpdate": ("T Tindices", "output"),
    "UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum": (
        "T Tindices Tnumsegments",
        "output",
    ),
    "LowerBound UpperBound RandomUniform": ("T", "output"),
    "Range": ("Tidx", "output"),
    "Where": ("T", "index"),
    "Unique": ("T", "y idx"),
    "TopKV2": ("T", "values indices"),
    "BroadcastGradientArgs": ("T", "r0 r1"),
    "VarHandleOp": ("", "resource"),
    "ReadVariableOp": ("", "value"),
    "VarIsInitializedOp": ("", "is_initialized"),
    "AssignAddVariableOp AssignSubVariableOp AssignVariableOp": ("_ dtype", ""),
    "ResourceScatterAdd ResourceScatterUpdate": ("_ Tindices dtype", ""),
    "Assert NoOp SaveV2": ("", ""),
    "RestoreV2": ("", "tensors"),
    "TensorListReserve": ("shape_type", "handle"),
    "TensorListFromTensor": ("element_dtype shape_type", "output_handle"),
    "TensorListSetItem": ("_ _ element_dtype", "output_handle"),
    "TensorListScatterIntoExistingList": ("_ element_dtype", "output_handle"),
    "TensorListGetItem": ("", "item"),
    "TensorListGather": ("", "values"),
    "TensorListStack": ("", "tensor"),
    "TensorListLength": ("", "length"),
}
SIGNATURES = {
    kind: Signature(types.split(), results.split())
    for kinds, (types, results) in _TABLE.items()
    for kind in kinds.split()
}
