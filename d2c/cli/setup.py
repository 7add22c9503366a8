"""Install BVLC Caffe for this user, unless CAFFE_ROOT or D2C_CAFFE_PREFIX names a build."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "D2C_CACHE sets the folder that it goes into."


def run(options: Namespace) -> None:
    from d2c.caffe.install import install_caffe
    from d2c.caffe.runtime import default_engine, find_runtime, has_own_build
    from d2c.errors import require_extra

    if default_engine() == "torch":
        print("Caffe builds exist for Linux x86-64 only, so the PyTorch engine is the default here.")
        require_extra("torch", "this platform")
        return
    if not has_own_build():
        install_caffe()
    print(f"Caffe: {find_runtime().description}")
