import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool
from support import in_caffe

from d2c.caffe.prototxt import format_prototxt, layer_settings, read_net
from d2c.caffe.schema import DESCRIPTOR
from d2c.nets.builder import Net


def test_every_field_is_as_the_installed_caffe_defines_it(caffe):
    script = "from caffe.proto import caffe_pb2\nanswer(caffe_pb2.DESCRIPTOR.serialized_pb.hex())"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(descriptor_pb2.FileDescriptorProto.FromString(bytes.fromhex(in_caffe(script))))
    for message in DESCRIPTOR.message_types_by_name.values():
        for ours in message.fields:
            theirs = pool.FindMessageTypeByName(message.full_name).fields_by_name[ours.name]
            assert ours.number == theirs.number, ours.full_name
            if ours.full_name == "caffe.BlobProto.data":  # read as bytes, which packed floats are
                assert theirs.type == theirs.TYPE_FLOAT and theirs.GetOptions().packed
                continue
            assert (ours.type, ours.is_repeated) == (theirs.type, theirs.is_repeated), ours.full_name
            if ours.message_type:
                assert ours.message_type.name == theirs.message_type.name
            else:
                assert np.array_equal(ours.default_value, theirs.default_value), ours.full_name
            for value in ours.enum_type.values if ours.enum_type else ():
                assert theirs.enum_type.values_by_name[value.name].number == value.number


def test_any_path_stays_text_in_a_prototxt(tmp_path):
    settings = {"data": "a 'b' \"c\" \\ é\n} layer { # \\'"}
    net = Net("n", 1, True, 0)
    net.python("m.L", "x", [], settings)
    (tmp_path / "net").write_text(format_prototxt(net.proto))
    (layer,) = read_net(tmp_path / "net").layer
    assert layer_settings(layer) == settings
