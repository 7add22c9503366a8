"""The part of caffe.proto that we use. A test compares it with the installed Caffe's descriptor."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any

# Each field is name:type:number[=default]; a * marks a repeated one.
# BlobProto.data is packed floats, which on the wire are bytes: numpy then reads them without a loop.
_MESSAGES = {
    "BlobShape": "dim:*int64:1",
    "BlobProto": "shape:BlobShape:7 data:bytes:5 num:int32:1=0 channels:int32:2=0 height:int32:3=0 width:int32:4=0",
    "Datum": "channels:int32:1 height:int32:2 width:int32:3 data:bytes:4 label:int32:5",
    "FillerParameter": "type:string:1=constant value:float:2=0 mean:float:5=0 std:float:6=1",
    "NetParameter": "name:string:1 force_backward:bool:5=false layer:*LayerParameter:100",
    "NetState": "phase:Phase:1=TEST level:int32:2=0 stage:*string:3",
    "NetStateRule": "phase:Phase:1",
    "SolverParameter": """net:string:24 train_net:string:1 test_net:*string:2 train_state:NetState:26
        test_state:*NetState:27 test_iter:*int32:3 test_interval:int32:4=0 test_compute_loss:bool:19=false
        test_initialization:bool:32=true base_lr:float:5 display:int32:6 average_loss:int32:33=1
        max_iter:int32:7 iter_size:int32:36=1 lr_policy:string:8 gamma:float:9 power:float:10
        momentum:float:11 weight_decay:float:12 regularization_type:string:29=L2 stepsize:int32:13
        stepvalue:*int32:34 clip_gradients:float:35=-1 snapshot:int32:14=0 snapshot_prefix:string:15
        snapshot_diff:bool:16=false snapshot_format:SnapshotFormat:37=BINARYPROTO solver_mode:SolverMode:17=GPU
        device_id:int32:18=0 random_seed:int64:20=-1 type:string:40=SGD delta:float:31=1e-08
        momentum2:float:39=0.999 rms_decay:float:38=0.99 debug_info:bool:23=false
        snapshot_after_train:bool:28=true""",
    "SolverState": "iter:int32:1 learned_net:string:2 history:*BlobProto:3 current_step:int32:4=0",
    "ParamSpec": "name:string:1 lr_mult:float:3=1 decay_mult:float:4=1",
    "LayerParameter": """name:string:1 type:string:2 bottom:*string:3 top:*string:4 loss_weight:*float:5
        param:*ParamSpec:6 blobs:*BlobProto:7 include:*NetStateRule:8 phase:Phase:10 loss_param:LossParameter:101
        argmax_param:ArgMaxParameter:103 batch_norm_param:BatchNormParameter:139
        convolution_param:ConvolutionParameter:106 dropout_param:DropoutParameter:108
        inner_product_param:InnerProductParameter:117 input_param:InputParameter:143 lrn_param:LRNParameter:118
        pooling_param:PoolingParameter:121 power_param:PowerParameter:122 python_param:PythonParameter:130
        relu_param:ReLUParameter:123 scale_param:ScaleParameter:142""",
    "LossParameter": "ignore_label:int32:1",
    "ArgMaxParameter": "axis:int32:3",
    "BatchNormParameter": "use_global_stats:bool:1 moving_average_fraction:float:2=0.999 eps:float:3=1e-05",
    "ConvolutionParameter": """num_output:uint32:1 bias_term:bool:2=true pad:*uint32:3 kernel_size:*uint32:4
        group:uint32:5=1 stride:*uint32:6 weight_filler:FillerParameter:7 bias_filler:FillerParameter:8""",
    "DropoutParameter": "dropout_ratio:float:1=0.5",
    "InnerProductParameter": """num_output:uint32:1 bias_term:bool:2=true weight_filler:FillerParameter:3
        bias_filler:FillerParameter:4""",
    "InputParameter": "shape:*BlobShape:1",
    "LRNParameter": "local_size:uint32:1=5 alpha:float:2=1 beta:float:3=0.75 k:float:5=1",
    "PoolingParameter": """pool:PoolMethod:1=MAX kernel_size:uint32:2 stride:uint32:3=1 pad:uint32:4=0
        global_pooling:bool:12=false""",
    "PowerParameter": "power:float:1=1 scale:float:2=1 shift:float:3=0",
    "PythonParameter": "module:string:1 layer:string:2 param_str:string:3=",
    "ReLUParameter": "negative_slope:float:1=0",
    "ScaleParameter": "filler:FillerParameter:3 bias_term:bool:4=false",
}
_ENUMS = {
    "Phase": ("TRAIN", "TEST"),
    "PoolMethod": ("MAX", "AVE"),
    "SnapshotFormat": ("HDF5", "BINARYPROTO"),
    "SolverMode": ("CPU", "GPU"),
}
TRAIN, TEST = range(2)
MAX, AVE = range(2)


def _describe() -> Message:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", package="caffe")
    for name, values in _ENUMS.items():
        file.enum_type.add(name=name, value=[{"name": value, "number": n} for n, value in enumerate(values)])
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for text in fields.split():
            definition, has_default, default = text.partition("=")
            field_name, kind, number = definition.split(":")
            label = kinds.LABEL_REPEATED if kind.startswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label)
            kind = kind.lstrip("*")
            if kind[0].isupper():
                field.type = kinds.TYPE_ENUM if kind in _ENUMS else kinds.TYPE_MESSAGE
                field.type_name = f".caffe.{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
            if has_default:
                field.default_value = default
    return file


_pool = descriptor_pool.DescriptorPool()
_pool.Add(_describe())
DESCRIPTOR = _pool.FindFileByName("caffe.proto")

BlobProto, Datum, LayerParameter, NetParameter, SolverParameter, SolverState = (
    message_factory.GetMessageClass(DESCRIPTOR.message_types_by_name[name])
    for name in ("BlobProto", "Datum", "LayerParameter", "NetParameter", "SolverParameter", "SolverState")
)
