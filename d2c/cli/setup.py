"""Install Caffe for this user: conda-forge's build for the CPU, or with --cuda one compiled for NVIDIA GPUs."""

from argparse import ArgumentParser, Namespace

from d2c.errors import UserError, require_extra


def add_arguments(parser: ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--cuda", action="store_true", help="build Caffe for the GPU, and use that build")
    which.add_argument(
        "--blas", choices=("openblas", "mkl"), help="use the CPU build on this library; default: the faster one here"
    )
    parser.add_argument(
        "--arch", nargs="+", metavar="X.Y", help="compute capabilities for --cuda; default: those of the GPUs present"
    )
    parser.epilog = "D2C_CACHE sets the folder that it goes into. D2C_CAFFE_SOURCE names a copy of Caffe's source."


def _install_named(options: Namespace) -> None:
    from d2c.caffe.architectures import parse_architectures
    from d2c.caffe.builds import BUILDS, CUDA, choose, has_managed_build
    from d2c.caffe.cuda_build import build_for_cuda
    from d2c.caffe.install import install_prebuilt
    from d2c.caffe.runtime import has_own_build

    if not has_managed_build():
        raise UserError("d2c sets up Caffe on Linux x86-64 only. Use --engine torch, or set CAFFE_ROOT.")
    if has_own_build():
        raise UserError("CAFFE_ROOT or D2C_CAFFE_PREFIX names your own Caffe, which would stay in use. Unset it first.")
    if options.cuda:
        build_for_cuda(parse_architectures(options.arch) if options.arch else ())
        choose(CUDA)
    else:
        install_prebuilt(BUILDS[options.blas])
        choose(BUILDS[options.blas])


def set_up_default() -> None:
    """Installs what is missing, and leaves a build that the user chose in use."""
    from d2c.caffe.builds import CUDA, chosen_build, fastest_cpu_build
    from d2c.caffe.install import install_prebuilt
    from d2c.caffe.runtime import default_engine, has_own_build

    if default_engine() == "torch":
        print("Caffe builds exist for Linux x86-64 only, so the PyTorch engine is the default here.")
        require_extra("torch", "this platform")
        return
    if not has_own_build():
        build = chosen_build() or fastest_cpu_build()
        if not build.is_installed():
            install_prebuilt(fastest_cpu_build() if build == CUDA else build)
    _report()


def _report() -> None:
    from d2c.caffe.runtime import find_runtime

    runtime = find_runtime()
    print(f"Caffe: {runtime.description}", *runtime.gpu_report(), sep="\n")


def run(options: Namespace) -> None:
    if options.arch and not options.cuda:
        raise UserError("--arch goes with --cuda")
    if options.cuda or options.blas:
        _install_named(options)
        _report()
    else:
        set_up_default()
