"""DirectML.h, but for the operators' structs, which descs.py makes from dmlc.dml.schema."""

from ctypes import POINTER, Structure, Union, c_char_p, c_float, c_int32, c_uint8, c_uint32, c_uint64, c_void_p

from dmlc.runtime.directml.abi.com import HRESULT, Creates, IUnknown, Method, fields, guid
from dmlc.runtime.directml.abi.d3d12 import D3D12_CPU_DESCRIPTOR_HANDLE, D3D12_GPU_DESCRIPTOR_HANDLE

DML_BINDING_TYPE_NONE = 0
DML_BINDING_TYPE_BUFFER = 1
DML_BINDING_TYPE_BUFFER_ARRAY = 2
DML_CREATE_DEVICE_FLAG_DEBUG = 1
DML_EXECUTION_FLAG_ALLOW_HALF_PRECISION_COMPUTATION = 1
DML_EXECUTION_FLAG_DISABLE_META_COMMANDS = 2
DML_FEATURE_TENSOR_DATA_TYPE_SUPPORT = 0
DML_FEATURE_FEATURE_LEVELS = 1
DML_GRAPH_EDGE_TYPE_INPUT = 1
DML_GRAPH_EDGE_TYPE_OUTPUT = 2
DML_GRAPH_EDGE_TYPE_INTERMEDIATE = 3
DML_GRAPH_NODE_TYPE_OPERATOR = 1
DML_TENSOR_FLAG_OWNED_BY_DML = 1
DML_TENSOR_TYPE_BUFFER = 1


def feature_level(level: str) -> int:
    """The DML_FEATURE_LEVEL of a level such as "5.1"."""
    return int(level.replace(".", ""), 16) << 8


class Tagged(Structure):
    """A type, and a pointer to the struct of that type."""

    _fields_ = fields(Type=c_uint32, Desc=c_void_p)


DML_TENSOR_DESC = DML_OPERATOR_DESC = DML_BINDING_DESC = DML_GRAPH_NODE_DESC = DML_GRAPH_EDGE_DESC = Tagged


class DML_BUFFER_TENSOR_DESC(Structure):
    _fields_ = fields(
        DataType=c_uint32,
        Flags=c_uint32,
        DimensionCount=c_uint32,
        Sizes=c_void_p,
        Strides=c_void_p,
        TotalTensorSizeInBytes=c_uint64,
        GuaranteedBaseOffsetAlignment=c_uint32,
    )


class DML_SCALE_BIAS(Structure):
    _fields_ = fields(Scale=c_float, Bias=c_float)


class DML_SIZE_2D(Structure):
    _fields_ = fields(Width=c_uint32, Height=c_uint32)


class DML_SCALAR_UNION(Union):
    _fields_ = fields(Bytes=c_uint8 * 8, UInt64=c_uint64)


class DML_FEATURE_QUERY_TENSOR_DATA_TYPE_SUPPORT(Structure):
    _fields_ = fields(DataType=c_uint32)


class DML_FEATURE_DATA_TENSOR_DATA_TYPE_SUPPORT(Structure):
    _fields_ = fields(IsSupported=c_int32)


class DML_FEATURE_QUERY_FEATURE_LEVELS(Structure):
    _fields_ = fields(RequestedFeatureLevelCount=c_uint32, RequestedFeatureLevels=POINTER(c_uint32))


class DML_FEATURE_DATA_FEATURE_LEVELS(Structure):
    _fields_ = fields(MaxSupportedFeatureLevel=c_uint32)


class DML_OPERATOR_GRAPH_NODE_DESC(Structure):
    _fields_ = fields(Operator=c_void_p, Name=c_char_p)


class DML_INPUT_GRAPH_EDGE_DESC(Structure):
    _fields_ = fields(GraphInputIndex=c_uint32, ToNodeIndex=c_uint32, ToNodeInputIndex=c_uint32, Name=c_char_p)


class DML_OUTPUT_GRAPH_EDGE_DESC(Structure):
    _fields_ = fields(FromNodeIndex=c_uint32, FromNodeOutputIndex=c_uint32, GraphOutputIndex=c_uint32, Name=c_char_p)


class DML_INTERMEDIATE_GRAPH_EDGE_DESC(Structure):
    _fields_ = fields(
        FromNodeIndex=c_uint32,
        FromNodeOutputIndex=c_uint32,
        ToNodeIndex=c_uint32,
        ToNodeInputIndex=c_uint32,
        Name=c_char_p,
    )


class DML_GRAPH_DESC(Structure):
    _fields_ = fields(
        InputCount=c_uint32,
        OutputCount=c_uint32,
        NodeCount=c_uint32,
        Nodes=c_void_p,
        InputEdgeCount=c_uint32,
        InputEdges=c_void_p,
        OutputEdgeCount=c_uint32,
        OutputEdges=c_void_p,
        IntermediateEdgeCount=c_uint32,
        IntermediateEdges=c_void_p,
    )


class DML_BINDING_PROPERTIES(Structure):
    _fields_ = fields(RequiredDescriptorCount=c_uint32, TemporaryResourceSize=c_uint64, PersistentResourceSize=c_uint64)


class DML_BINDING_TABLE_DESC(Structure):
    _fields_ = fields(
        Dispatchable=c_void_p,
        CPUDescriptorHandle=D3D12_CPU_DESCRIPTOR_HANDLE,
        GPUDescriptorHandle=D3D12_GPU_DESCRIPTOR_HANDLE,
        SizeInDescriptors=c_uint32,
    )


class DML_BUFFER_BINDING(Structure):
    _fields_ = fields(Buffer=c_void_p, Offset=c_uint64, SizeInBytes=c_uint64)


class DML_BUFFER_ARRAY_BINDING(Structure):
    _fields_ = fields(BindingCount=c_uint32, Bindings=c_void_p)


class IDMLDevice1(IUnknown):
    iid = guid("a0884f9a-d2be-4355-aa5d-5901281ad1d2")
    CheckFeatureSupport = Method(7, HRESULT, c_uint32, c_uint32, c_void_p, c_uint32, c_void_p)
    CreateOperator = Creates(8, c_void_p)
    CreateOperatorInitializer = Creates(10, c_uint32, POINTER(c_void_p))
    CreateCommandRecorder = Creates(11)
    CreateBindingTable = Creates(12, POINTER(DML_BINDING_TABLE_DESC))
    GetDeviceRemovedReason = Method(15, c_uint32)
    CompileGraph = Creates(17, POINTER(DML_GRAPH_DESC), c_uint32)


class IDMLOperator(IUnknown):
    iid = guid("26caae7a-3081-4633-9581-226fbe57695d")


class IDMLDispatchable(IUnknown):
    iid = guid("dcb821a8-1039-441e-9f1c-b1759c2f3cec")
    GetBindingProperties = Method(8, DML_BINDING_PROPERTIES)


class IDMLCompiledOperator(IDMLDispatchable):
    iid = guid("6b15e56a-bf5c-4902-92d8-da3a650afea4")


class IDMLOperatorInitializer(IDMLDispatchable):
    iid = guid("427c1113-435c-469c-8676-4d5dd072f813")


class IDMLBindingTable(IUnknown):
    iid = guid("29c687dc-de74-4e3b-ab00-1168f2fc3cfc")
    BindInputs = Method(8, None, c_uint32, c_void_p)
    BindOutputs = Method(9, None, c_uint32, c_void_p)
    BindTemporaryResource = Method(10, None, c_void_p)
    BindPersistentResource = Method(11, None, c_void_p)
    Reset = Method(12, HRESULT, POINTER(DML_BINDING_TABLE_DESC))


class IDMLCommandRecorder(IUnknown):
    iid = guid("e6857a76-2e3e-4fdd-bff4-5d2ba10fb453")
    RecordDispatch = Method(8, None, c_void_p, c_void_p, c_void_p)
