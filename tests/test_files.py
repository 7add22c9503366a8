"""A file is whole or absent, whoever else is writing it."""

from d2c.files import replacing, scratch_files


def test_two_writers_of_one_file_leave_each_others_work_alone(tmp_path):
    path = tmp_path / "model.onnx"
    with replacing(path) as slow:
        slow.write_text("the slow writer's")
        with replacing(path) as quick:
            quick.write_text("the quick writer's")
            assert set(scratch_files(tmp_path)) == {slow, quick} and not path.exists()
        assert path.read_text() == "the quick writer's"
    assert path.read_text() == "the slow writer's" and list(tmp_path.iterdir()) == [path]
